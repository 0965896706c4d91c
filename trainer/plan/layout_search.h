// Finds the layout of one curriculum stage, for a given sharding.
#pragma once

#include <cmath>
#include <cstdint>

#include "trainer/plan/stage_estimator.h"

namespace baton {

// A later candidate is more complex or takes more memory, so it wins only below this time ratio.
inline constexpr double kRequiredTimeRatio = 0.995;

// Returns the number of samples in a cell beyond which throughput no longer improves.
int64_t GetMaxUsefulBatchSize(const ModelFootprint& footprint, bool is_gpu);

// Returns true if the config and the machine allow ZeRO-3.
bool CanShardWeights(const Config& config, const ModelFootprint& footprint,
                     const MachineProfile& machine);

struct TimedLayout {
  ParallelLayout layout;
  double seconds = INFINITY;  // Of a step. Infinite if the layout exceeds the budget.
};

// The next two functions choose among the layouts that the config allows. They throw a UserError if
// train.offload is true and no layout's inputs fit the host.

// Returns the layout with the least memory if none is within the budget.
TimedLayout FindFastestLayout(const StageEstimator& estimator);
// Returns the least peak memory of any layout.
double EstimateMinBytes(const StageEstimator& estimator);

}  // namespace baton
