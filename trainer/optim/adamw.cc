#include "trainer/optim/adamw.h"

#include <ATen/ATen.h>

#include "trainer/optim/weight_ranges.h"

namespace baton {

AdamW::AdamW(std::span<const Parameter> weights, std::span<const Parameter> shards,
             const AdamWOptions& options)
    : weights_(weights), options_(options) {
  for (const Parameter& shard : shards)
    shards_.push_back({shard, at::zeros_like(shard.grad), at::zeros_like(shard.grad)});
}

void AdamW::UpdateWeights(const at::Tensor& grad_scale, const StepSettings& settings) {
  for (const auto& [shard, first_moment, second_moment] : shards_) {
    for (const auto& [begin, count, part_settings] : SplitShard(shard, weights_, settings)) {
      if (!part_settings) continue;
      options_.learning_rate = part_settings->learning_rate;
      options_.step_count = part_settings->update_count;
      ApplyAdamWUpdate(shard.SliceRows(begin, count), first_moment.narrow(0, begin, count),
                       second_moment.narrow(0, begin, count), grad_scale, options_);
    }
  }
}

std::vector<StateTensor> AdamW::ListStateTensors() const {
  StateTensor first{.name = "first_moment"};
  StateTensor second{.name = "second_moment"};
  for (const auto& [weights, first_moment, second_moment] : shards_) {
    first.slices.push_back({weights.sharded_layer, weights.offset, first_moment});
    second.slices.push_back({weights.sharded_layer, weights.offset, second_moment});
  }
  return {first, second};
}

}  // namespace baton
