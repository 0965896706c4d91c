// Locates the weights of each WeightRole in the flat buffers. The model lists the memory's weights
// last, so the roles usually form one range each, and a shard may contain several:
//
//   flat buffer:   | backbone                      | classifier head | memory |
//   shards:        | rank 0                | rank 1                           |
//   parts:         | 0                     | 0     | 1               | 2      |
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/ops/weight_grad.h"
#include "kernels/runtime/parameters.h"
#include "trainer/optim/step_settings.h"

namespace baton {

// The elements [begin, begin + count) of a shard, counted from the shard's first.
struct ShardPart {
  int64_t begin = 0;
  int64_t count = 0;
  std::optional<UpdateSettings> settings;  // Empty if the elements are frozen.
};

// Splits the 1-D `shard` into the fewest parts that each have one value of `settings`. `weights`
// must be in the model's order and cover the shard. Padding belongs to the weight before it.
std::vector<ShardPart> SplitShard(const Parameter& shard, std::span<const Parameter> weights,
                                  const StepSettings& settings);

// Returns the number of leading elements of weights.flat_trainable() that are the backbone's.
int64_t CountLeadingBackboneElements(const ParameterStore& weights);

// Returns true if `job` accumulates into the gradient of one of the backbone's `weights`.
bool IsBackboneWeightGrad(const DeferredWeightGrad& job, const ParameterStore& weights);

}  // namespace baton
