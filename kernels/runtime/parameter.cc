#include "kernels/runtime/parameter.h"

#include <ATen/ATen.h>

#include "base/logging.h"

namespace baton {
namespace {

// Applies `select` to each buffer of `source`. The master view is a separate autograd leaf, because
// a differentiable view would backpropagate a gradient of the size of the whole buffer.
template <typename Selector>
Parameter MakeView(const Parameter& source, int64_t relative_offset, const Selector& select) {
  Parameter view = source;
  view.offset += relative_offset;
  view.master = select(source.master.detach()).detach();
  view.compute = select(source.compute);
  if (source.grad.defined()) {
    view.grad = select(source.grad);
    view.master.requires_grad_().mutable_grad() = view.grad;
  }
  return view;
}

}  // namespace

Parameter Parameter::SliceRows(int64_t begin, int64_t count) const {
  return MakeView(*this, begin * master.stride(0),
                  [&](const at::Tensor& buffer) { return buffer.narrow(0, begin, count); });
}

Parameter Parameter::ViewElements(int64_t begin, at::IntArrayRef shape) const {
  return MakeView(*this, begin, [&](const at::Tensor& buffer) {
    return buffer.narrow(0, begin, c10::multiply_integers(shape)).view(shape);
  });
}

void Parameter::Assign(const at::Tensor& values) const {
  CHECK_EQ(values.sizes(), master.sizes()) << "the values of '" << name << "' have the wrong shape";
  const at::Tensor destination = master.detach().copy_(values.detach());
  if (compute.scalar_type() != master.scalar_type()) compute.copy_(destination);
}

Parameter StackParameters(std::span<const Parameter* const> parameters) {
  CHECK(!parameters.empty()) << "cannot stack 0 parameters";
  const Parameter& first = *parameters.front();
  const int64_t element_count = first.master.numel();
  const int64_t stride =
      parameters.size() > 1 ? parameters[1]->offset - first.offset : element_count;
  for (int64_t i = 0; const Parameter* parameter : parameters) {
    CHECK(parameter->master.is_alias_of(first.master) &&
          parameter->master.sizes() == first.master.sizes() && stride >= element_count &&
          parameter->offset == first.offset + i * stride)
        << "cannot stack '" << parameter->name << "' " << parameter->master.sizes() << " at offset "
        << parameter->offset << " as element " << i << " after '" << first.name << "' "
        << first.master.sizes() << " at offset " << first.offset << " with stride " << stride;
    ++i;
  }
  const auto stack_views = [&](const at::Tensor& view) {
    at::DimVector sizes = {std::ssize(parameters)};
    at::DimVector strides = {stride};
    sizes.append(view.sizes().begin(), view.sizes().end());
    strides.append(view.strides().begin(), view.strides().end());
    return view.detach().as_strided(sizes, strides);
  };
  return {.name = first.name,
          .offset = first.offset,
          .master = stack_views(first.master),
          .compute = stack_views(first.compute),
          .is_inference_only = true,
          .prepared_weights = first.prepared_weights};
}

}  // namespace baton
