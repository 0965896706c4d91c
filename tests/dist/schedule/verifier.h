// Verifies a schedule. It derives the required work from the partition and the options, and shares
// no logic with the code that builds schedules.
#pragma once

#include <string>
#include <vector>

#include "dist/schedule/schedule.h"
#include "dist/schedule/step_partition.h"

namespace baton::test {

// The durations of a cell's passes per active sample, and the duration of one message.
struct ActionCosts {
  double forward = 1;
  double input_gradient = 1;
  double weight_gradient = 1;
  double message = 0;
};

struct RankPeakUsage {
  double busy_time = 0;
  int peak_live_cells = 0;      // Cells that hold activations at the same time.
  int peak_deferred_cells = 0;  // Cells with deferred weight gradients at the same time.
  int peak_saved_states = 0;    // Input states saved for recomputation at the same time.
};

struct VerificationResult {
  std::string error;  // The first defect found. If it is set, the other fields are meaningless.
  double total_time = 0;
  double idle_fraction = 0;
  std::vector<RankPeakUsage> rank_usages;  // By group rank.
};

// Checks that the inputs of every action are available, that exactly the work that `options`
// require is done once, and that every list ends with kAllReduce. Then runs SimulateSchedule(),
// which checks that the messages match and cannot deadlock.
VerificationResult VerifyTrainingSchedule(const StepPartition& partition,
                                          const ScheduleOptions& options, const Schedule& schedule,
                                          const ActionCosts& costs = {});

// The same for lists that must contain no backward pass and no all-reduce.
VerificationResult VerifyEvaluationSchedule(const StepPartition& partition, int layer_count,
                                            const Schedule& schedule, bool is_wavefront = false);

}  // namespace baton::test
