#include "trainer/optim/distributed_tensor.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/logging.h"

namespace baton {

DistributedTensor::DistributedTensor(const Parameter& weight, std::span<const BufferSlice> slices,
                                     const ShardBounds& bounds, const OptimizerSharding& sharding)
    : weight_(weight), bounds_(bounds), sharding_(sharding) {
  for (const auto& [sharded_layer, offset, values] : slices) {
    const int64_t begin = std::max(offset, weight.offset);
    const int64_t end = std::min(offset + values.numel(), weight.offset + weight.master.numel());
    if (sharded_layer != weight.sharded_layer || begin >= end) continue;
    local_values_ = values.narrow(0, begin - offset, end - begin);
    local_begin_ = begin - weight.offset;
  }
  CHECK(sharding.is_sharded() || local_values_.defined())
      << "no slice holds '" << weight.name << "'";
}

at::Tensor DistributedTensor::GatherValues() const {
  if (!sharding_.is_sharded()) return local_values_.view(weight_.master.sizes());
  at::Tensor complete = at::empty(weight_.master.sizes(), weight_.grad.options());
  if (local_values_.defined()) SliceLocalElements(complete).copy_(local_values_);
  AllGatherShards(sharding_, bounds_, complete, weight_.offset);
  return complete;
}

void DistributedTensor::AssignValues(const std::function<void(const at::Tensor&)>& fill) const {
  if (!sharding_.is_sharded()) return fill(local_values_.view(weight_.master.sizes()));
  const at::Tensor complete = at::empty(weight_.master.sizes(), weight_.grad.options());
  fill(complete);
  if (local_values_.defined()) local_values_.copy_(SliceLocalElements(complete));
}

at::Tensor DistributedTensor::SliceLocalElements(const at::Tensor& complete) const {
  return complete.view(-1).narrow(0, local_begin_, local_values_.numel());
}

}  // namespace baton
