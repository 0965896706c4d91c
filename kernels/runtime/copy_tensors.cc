#include "kernels/runtime/copy_tensors.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <map>
#include <utility>

#include "base/logging.h"

namespace baton {

void CopyTensors(const Tensors& destinations, const Tensors& sources) {
  CHECK_EQ(destinations.size(), sources.size());
  const at::NoGradGuard no_grad;
  // LibTorch copies a list in one launch only if its tensors are dense and have one type.
  std::map<at::ScalarType, std::pair<Tensors, Tensors>> dense_copies_by_type;
  for (size_t i = 0; i < sources.size(); ++i) {
    const at::Tensor& destination = destinations[i];
    const at::Tensor& source = sources[i];
    if (!destination.defined()) continue;
    if (!source.defined()) {
      destination.zero_();
      continue;
    }
    CHECK(destination.sizes() == source.sizes())
        << "tensor " << i << " has shape " << source.sizes() << ", but its destination has "
        << destination.sizes();
    if (source.is_contiguous() && destination.is_contiguous()) {
      auto& [dense_destinations, dense_sources] = dense_copies_by_type[source.scalar_type()];
      dense_destinations.push_back(destination);
      dense_sources.push_back(source);
    } else {
      destination.copy_(source);
    }
  }
  for (const auto& [type, lists] : dense_copies_by_type) {
    at::_foreach_copy_(lists.first, lists.second);
  }
}

Tensors CloneTensors(const Tensors& sources) {
  Tensors clones = AllocateLike(sources);
  CopyTensors(clones, sources);
  return clones;
}

Tensors AllocateLike(const Tensors& examples) {
  Tensors tensors;
  for (const at::Tensor& example : examples) {
    tensors.push_back(example.defined() ? at::empty(example.sizes(), example.options()) : example);
  }
  return tensors;
}

}  // namespace baton
