// The first pass of building a schedule: the order of each rank's compute actions.
#pragma once

#include <cstdint>
#include <vector>

#include "dist/schedule/schedule.h"
#include "dist/schedule/step_partition.h"

namespace baton {

struct TimedAction {
  Action action;
  int64_t end_time = 0;  // On a simulated clock that all ranks share.
};

// One rank's compute actions. Each ends strictly later than all that precede it or that it needs.
using Timeline = std::vector<TimedAction>;

// Returns a timeline for each group rank, by list scheduling on a simulated clock on which a pass
// over a cell takes one time unit per active sample. An idle rank starts the next forward pass if
// its activation limit allows, or else a backward pass whose gradient has arrived, or else a
// deferred weight gradient. With samples of equal length this yields the 1F1B or ZB-H1 schedule,
// whose fixed patterns do not cover mixed lengths, truncated BPTT or skipped ranks.
std::vector<Timeline> OrderComputeActions(const StepPartition& partition,
                                          const ScheduleOptions& options);

}  // namespace baton
