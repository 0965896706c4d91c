// The values that a training step logs for its memories.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>

#include "dist/world/world.h"
#include "model/hooks/memory_spec.h"

namespace baton {

// Returns, from each rank's ExecutionResult::memory_statistics:
//   "memory_loss"     if spec.has_loss: the summed loss divided by `sample_segment_count`
//   "memory/<name>"   for each metric that a hook has logged in the step: the mean of its values
// Collective, unless `statistics` is undefined; the result is then empty.
std::map<std::string, double> AllReduceMemoryMetrics(const World& world, const MemorySpec& spec,
                                                     const at::Tensor& statistics,
                                                     int64_t sample_segment_count);

}  // namespace baton
