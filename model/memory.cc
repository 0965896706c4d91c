#include "model/memory.h"

#include "base/logging.h"

namespace baton {

MemoryState Memory::MakeInitialState(int64_t batch_size) const {
  MemoryState state;
  for (StateSpec state_spec : spec_.states) {
    state_spec.shape.insert(state_spec.shape.begin(), batch_size);
    state.push_back(at::zeros(state_spec.shape, weights_->flat_all().master.options()));
  }
  return state;
}

at::Tensor Memory::ExpandToBatch(int64_t batch_size, const std::string& name) const {
  return GetWeight(name).master.expand({batch_size, -1, -1});
}

size_t Memory::FindHookedIndex(int64_t layer) const {
  const std::vector<int64_t>& layers = spec_.hooked_layers;
  return layers.empty() ? layer : std::ranges::find(layers, layer) - layers.begin();
}

const SegmentContext& Memory::segment() const {
  CHECK(segment_ != nullptr) << "Memory::segment() is only available in the hooks of a segment";
  return *segment_;
}

}  // namespace baton
