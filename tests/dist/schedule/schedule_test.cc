#include "dist/schedule/schedule.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <string>

#include "tests/dist/schedule/test_cases.h"
#include "tests/dist/schedule/verifier.h"

namespace baton {
namespace {

using enum ActionKind;
using test::MakeUniformPartition;
using test::RankPeakUsage;
using test::VerificationResult;
using test::VerifyEvaluationSchedule;
using test::VerifyTrainingSchedule;

// One action per line.
std::string FormatActions(const ActionList& actions) {
  std::string text;
  for (const Action& action : actions) text += ToString(action) + '\n';
  return text;
}

VerificationResult BuildAndVerify(const StepPartition& partition, const ScheduleOptions& options) {
  VerificationResult result =
      VerifyTrainingSchedule(partition, options, BuildTrainingSchedule(partition, options));
  EXPECT_EQ(result.error, "");
  return result;
}

TEST(Schedule, TwoRanksFollow1F1B) {
  const Schedule schedule = BuildTrainingSchedule(MakeUniformPartition(2, 3, 2),
                                                  {.layer_count = 4, .max_deferred_cells = 0});
  EXPECT_EQ(FormatActions(schedule[0]), R"(forward m0 s0 l0-4
send-state m0 s1 l0-4 to 1
forward m1 s0 l0-4
send-state m1 s1 l0-4 to 1
receive-gradient m0 s1 l0-4 from 1
input-gradient m0 s0 l0-4
forward m2 s0 l0-4
send-state m2 s1 l0-4 to 1
receive-gradient m1 s1 l0-4 from 1
input-gradient m1 s0 l0-4
receive-gradient m2 s1 l0-4 from 1
input-gradient m2 s0 l0-4
reduce
)");
}

TEST(Schedule, BpttWindowsBeforeTheFirstLossRunForwardOnly) {
  const ScheduleOptions options = {
      .bptt_window = 2, .should_recompute = true, .first_loss_segment_indices = {4}};
  EXPECT_EQ(FormatActions(BuildTrainingSchedule(MakeUniformPartition(1, 1, 5), options)[0]),
            R"(forward-no-grad m0 s0 l0-1
forward-no-grad m0 s1 l0-1
forward-no-grad m0 s2 l0-1
forward-no-grad m0 s3 l0-1 (replayed)
forward m0 s4 l0-1
input-gradient m0 s4 l0-1
recompute m0 s3 l0-1
input-gradient m0 s3 l0-1
reduce
)");
}

TEST(Schedule, EqualLengthsReachTheIdealIdleFraction) {
  for (const int rank_count : {1, 2, 3, 4, 8}) {
    for (const int micro_batch_count : {1, 2, 5, 16}) {
      SCOPED_TRACE(testing::Message()
                   << rank_count << " ranks, " << micro_batch_count << " micro-batches");
      const StepPartition partition =
          MakeUniformPartition(rank_count, micro_batch_count, 4 * rank_count);
      const double ideal_idle_fraction =
          1 - micro_batch_count / (micro_batch_count + rank_count - 1.0);
      EXPECT_NEAR(BuildAndVerify(partition, {.max_deferred_cells = 0}).idle_fraction,
                  ideal_idle_fraction, 1e-12);
      EXPECT_LE(BuildAndVerify(partition, {.should_recompute = true}).idle_fraction,
                ideal_idle_fraction + 1e-12);
      EXPECT_NEAR(VerifyEvaluationSchedule(partition, 1, BuildEvaluationSchedule(partition, 1))
                      .idle_fraction,
                  ideal_idle_fraction, 1e-12);
      if (rank_count > 1)
        EXPECT_LT(BuildAndVerify(partition, {}).idle_fraction, ideal_idle_fraction);
    }
  }
}

TEST(Schedule, MixedLengthsReach90PercentOfTheIdealUtilization) {
  for (int seed = 0; seed < 50; ++seed) {
    Rng rng(DeriveSeed(seed));
    const StepPartition partition =
        PartitionStep(Mesh(2, 2, 32), test::MakeRandomSegmentCounts(rng, 64, 32), 4)[0];
    for (const bool should_recompute : {false, true}) {
      EXPECT_GE(1 - BuildAndVerify(partition, {.should_recompute = should_recompute}).idle_fraction,
                0.9 * 16 / 17)
          << seed;
    }
  }
}

TEST(Schedule, ZeroBubbleLeavesAThirdOfTheIdleTime) {
  for (const int rank_count : {2, 3, 4, 8}) {
    const StepPartition partition = MakeUniformPartition(rank_count, 16, 2 * rank_count);
    EXPECT_EQ(BuildAndVerify(partition, {.max_deferred_cells = 0}).total_time,
              2 * (3 * 16 + 3 * (rank_count - 1)));
    EXPECT_EQ(BuildAndVerify(partition, {.max_deferred_cells = 1000}).total_time,
              2 * (3 * 16 + (rank_count - 1)))
        << rank_count;
  }
}

TEST(Schedule, WavefrontPipelinesTheLayersOfOneSample) {
  for (const int rank_count : {2, 4, 8}) {
    const StepPartition partition = MakeUniformPartition(rank_count, 1, 32);
    const double ideal_idle_fraction = 1 - 12.0 / (12 + rank_count - 1);
    const VerificationResult training = BuildAndVerify(
        partition, {.layer_count = 12, .is_wavefront = true, .max_deferred_cells = 0});
    EXPECT_NEAR(training.idle_fraction, ideal_idle_fraction, 1e-12);
    for (const RankPeakUsage& rank : training.rank_usages)
      EXPECT_EQ(rank.peak_live_cells, 12 * 32 / rank_count);
    EXPECT_NEAR(
        VerifyEvaluationSchedule(partition, 12, BuildEvaluationSchedule(partition, 12, true), true)
            .idle_fraction,
        ideal_idle_fraction, 1e-12);
  }
}

TEST(Schedule, RecomputesOnlySegmentsBeyondTheLiveLimit) {
  const StepPartition partition = MakeUniformPartition(1, 1, 100);
  for (const int max_live_segments : {1, 10, 99, 100, 200}) {
    const VerificationResult result = BuildAndVerify(
        partition, {.should_recompute = true, .max_live_segments = max_live_segments});
    EXPECT_EQ(result.total_time, 3 * 100 + std::max(100 - max_live_segments, 0));
    EXPECT_EQ(result.rank_usages[0].peak_live_cells, std::min(max_live_segments, 100));
  }
  const VerificationResult sparse = BuildAndVerify(
      partition, {.should_recompute = true, .max_live_segments = 10, .recompute_interval = 10});
  EXPECT_EQ(sparse.total_time, 3 * 100 + 90);
  EXPECT_EQ(sparse.rank_usages[0].peak_saved_states, 9);
}

// Recomputation and deferral cost time and memory. So no cell is recomputed directly after its own
// forward pass, and no weight gradient runs between a deferral and the send that it speeds up.
void ExpectNoRedundantWork(const ActionList& actions, const ScheduleOptions& options) {
  const Action* previous_action = nullptr;
  bool is_gradient_send_pending = false;
  for (const Action& action : actions) {
    if (action.kind == kSendGradient) is_gradient_send_pending = false;
    if (IsMessage(action.kind) || action.kind == kAllReduce) continue;
    if (action.should_defer_weight_gradient) is_gradient_send_pending = true;
    if (action.kind == kRecompute)
      EXPECT_NE(previous_action->cell, action.cell) << ToString(action);
    if (is_gradient_send_pending && !options.is_wavefront)
      EXPECT_TRUE(action.should_defer_weight_gradient || action.kind == kRecompute);
    previous_action = &action;
  }
}

void ExpectWithinBounds(const StepPartition& partition, const ScheduleOptions& options,
                        const VerificationResult& result) {
  std::vector<int> max_range_lengths(partition.rank_count);
  for (const MicroBatch& micro_batch : partition.micro_batches) {
    for (const SegmentRange& range : micro_batch.segment_ranges) {
      int& max_length = max_range_lengths[range.rank - partition.first_rank];
      max_length = std::max(max_length, range.end - range.begin);
      if (options.bptt_window > 0 && options.cells_per_segment() == 1)
        max_length = std::min(max_length, options.bptt_window);
    }
  }
  for (int group_rank = 0; group_rank < partition.rank_count; ++group_rank) {
    const RankPeakUsage& usage = result.rank_usages[group_rank];
    const int max_cell_count = max_range_lengths[group_rank] * options.cells_per_segment();
    EXPECT_LE(usage.peak_live_cells, options.should_recompute
                                         ? options.max_live_segments * options.cells_per_segment()
                                         : (partition.rank_count - group_rank) * max_cell_count);
    EXPECT_LE(
        usage.peak_deferred_cells,
        std::min(options.max_deferred_cells, (group_rank + 1) * max_range_lengths[group_rank]) +
            options.should_overlap_all_reduce);
    const int saved_state_count = (max_range_lengths[group_rank] + options.recompute_interval - 1) /
                                  options.recompute_interval;
    if (options.cells_per_segment() == 1)
      EXPECT_LE(usage.peak_saved_states,
                2 * (partition.rank_count - group_rank) * saved_state_count);
  }
}

TEST(Schedule, RandomSchedulesAreValidAndWithinMemoryBounds) {
  for (int seed = 0; seed < 4000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(DeriveSeed(seed));
    const int max_segment_count = rng.NextInt(1, 16);
    const int world_size = rng.NextInt(1, 10);
    const Mesh mesh(world_size, rng.NextInt(1, 10), max_segment_count);
    const std::vector<int> segment_counts =
        test::MakeRandomSegmentCounts(rng, rng.NextInt(1, 24), max_segment_count);
    for (const StepPartition& partition : PartitionStep(mesh, segment_counts, rng.NextInt(1, 4))) {
      ScheduleOptions options = test::MakeRandomOptions(rng, partition);
      options.should_overlap_all_reduce = seed % 3 == 0;
      const Schedule schedule = BuildTrainingSchedule(partition, options);
      const VerificationResult result = VerifyTrainingSchedule(partition, options, schedule);
      ASSERT_EQ(result.error, "");
      ExpectWithinBounds(partition, options, result);
      for (const ActionList& actions : schedule) ExpectNoRedundantWork(actions, options);
      EXPECT_EQ(VerifyEvaluationSchedule(
                    partition, 2, BuildEvaluationSchedule(partition, 2, options.is_wavefront),
                    options.is_wavefront)
                    .error,
                "");
    }
  }
}

TEST(Schedule, ScalesToManyRanksAndSegments) {
  EXPECT_EQ(BuildAndVerify(MakeUniformPartition(512, 16, 1024), {}).rank_usages[0].peak_live_cells,
            32);
  EXPECT_EQ(BuildAndVerify(MakeUniformPartition(2, 2, 30000), {.should_recompute = true})
                .rank_usages[0]
                .peak_live_cells,
            1);
}

}  // namespace
}  // namespace baton
