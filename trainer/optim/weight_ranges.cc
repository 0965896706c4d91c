#include "trainer/optim/weight_ranges.h"

#include <algorithm>

namespace baton {

std::vector<ShardPart> SplitShard(const Parameter& shard, std::span<const Parameter> weights,
                                  const StepSettings& settings) {
  std::vector<ShardPart> parts;
  const int64_t shard_size = shard.master.numel();
  for (const Parameter& weight : weights) {
    const int64_t begin = std::max<int64_t>(weight.offset - shard.offset, 0);
    if (weight.sharded_layer != shard.sharded_layer || begin >= shard_size) continue;
    // The last weight that begins at or before the shard's first element contains it.
    if (begin == 0) parts.clear();
    const std::optional<UpdateSettings> weight_settings = settings.GetForWeight(weight.name);
    if (!parts.empty()) {
      if (parts.back().settings == weight_settings) continue;
      parts.back().count = begin - parts.back().begin;
    }
    parts.push_back({begin, shard_size - begin, weight_settings});
  }
  return parts;
}

int64_t CountLeadingBackboneElements(const ParameterStore& weights) {
  for (const Parameter& weight : weights.parameters()) {
    if (weight.grad.defined() && !weight.sharded_layer &&
        GetWeightRole(weight.name) != WeightRole::kBackbone)
      return weight.offset;
  }
  return weights.flat_trainable().master.numel();
}

bool IsBackboneWeightGrad(const DeferredWeightGrad& job, const ParameterStore& weights) {
  const int64_t offset = job.grad_buffer.storage_offset();
  return std::ranges::any_of(weights.parameters(), [&](const Parameter& weight) {
    return offset >= weight.offset && offset < weight.offset + weight.master.numel() &&
           weight.grad.defined() && weight.grad.is_alias_of(job.grad_buffer) &&
           GetWeightRole(weight.name) == WeightRole::kBackbone;
  });
}

}  // namespace baton
