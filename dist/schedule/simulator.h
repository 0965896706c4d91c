// Estimates how long a schedule takes, without running a model.
#pragma once

#include <functional>
#include <vector>

#include "dist/schedule/schedule.h"
#include "dist/schedule/step_partition.h"

namespace baton {

// Returns the duration of a compute action or a transfer. All results below are in the same unit.
using DurationFunction = std::function<double(const Action&)>;

struct RankUsage {
  double busy_time = 0;  // The total duration of the rank's compute actions.
};

struct SimulationResult {
  double total_time = 0;               // Until the last compute action of any rank ends.
  double idle_fraction = 0;            // The pipeline bubble, as a fraction of all ranks' time.
  std::vector<RankUsage> rank_usages;  // By group rank.
};

// Simulates `schedule` as it runs on GPUs: a rank's messages are transferred one at a time, in
// order, concurrently with its compute. kUnshard and kReduceScatter are transfers that involve all
// ranks of `partition`, and kReshard and kAllReduce take no time. Throws std::logic_error if the
// lists deadlock with blocking, untagged messages, or if the two sides of a message disagree.
SimulationResult SimulateSchedule(const StepPartition& partition, const Schedule& schedule,
                                  const DurationFunction& get_duration);

}  // namespace baton
