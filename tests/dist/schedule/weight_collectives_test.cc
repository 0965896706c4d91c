#include "dist/schedule/weight_collectives.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <set>

#include "dist/schedule/simulator.h"
#include "tests/dist/schedule/test_cases.h"

namespace baton {
namespace {

using enum ActionKind;

bool IsCompute(const Action& action) { return action.kind <= kWeightGradient; }

Schedule BuildShardedSchedule(const std::vector<StepPartition>& partitions,
                              ScheduleOptions options) {
  options.are_weights_sharded = true;
  std::vector<Schedule> schedules;
  schedules.reserve(partitions.size());
  for (const StepPartition& partition : partitions)
    schedules.push_back(BuildTrainingSchedule(partition, options));
  return InsertWeightCollectives(schedules, options.is_wavefront);
}

// A pass over a cell takes one unit of time, and a backward pass two.
double SimulateWorld(const Schedule& schedule, double collective_time) {
  const auto get_duration = [&](const Action& action) {
    if (IsCompute(action)) return action.kind == kInputGradient ? 2.0 : 1.0;
    return IsCollective(action.kind) ? collective_time : 0;
  };
  return SimulateSchedule({.rank_count = static_cast<int>(schedule.size())}, schedule, get_duration)
      .total_time;
}

// Checks that compute actions find their layer gathered, that every gradient is reduced, and that
// at most `max_layer_count` layers' weights, and as many gradients, are held at once.
void ExpectValidResidency(const ActionList& actions, size_t max_layer_count) {
  std::deque<int> gathered_layers;
  std::set<int> unreduced_layers;
  for (const Action& action : actions) {
    const int layer = action.cell.layer_begin;
    if (action.kind == kUnshard) gathered_layers.push_back(layer);
    if (IsCompute(action) || action.kind == kReshard) {
      ASSERT_FALSE(gathered_layers.empty()) << ToString(action);
      ASSERT_EQ(gathered_layers.front(), layer) << ToString(action);
      ASSERT_EQ(action.cell.layer_end, layer + 1);
    }
    if (action.kind == kReshard) gathered_layers.pop_front();
    if (action.kind == kInputGradient) unreduced_layers.insert(layer);
    if (action.kind == kReduceScatter) unreduced_layers.erase(layer);
    ASSERT_LE(gathered_layers.size(), max_layer_count);
    ASSERT_LT(unreduced_layers.size(), max_layer_count);  // One more is being reduced.
  }
  EXPECT_TRUE(gathered_layers.empty() && unreduced_layers.empty());
  EXPECT_EQ(actions.back().kind, kAllReduce);
}

TEST(WeightCollectives, PrefetchEachLayerAndReduceItAfterItsBackwardPass) {
  const Schedule schedule =
      BuildShardedSchedule(PartitionStep(Mesh(2, 1, 1), std::vector{1, 1}, 1), {.layer_count = 2});
  std::string text;
  for (const Action& action : schedule[1]) text += ToString(action) + "; ";
  EXPECT_EQ(text,
            "unshard l0; unshard l1; forward m0 s0 l0-1; reshard l0; "
            "unshard l1; forward m0 s0 l1-2; reshard l1; "
            "unshard l0; input-gradient m0 s0 l1-2; reshard l1; reduce-scatter l1; "
            "input-gradient m0 s0 l0-1; reshard l0; reduce-scatter l0; reduce; ");
}

TEST(WeightCollectives, OverlapWithComputeExceptTheFirstAndTheLast) {
  const Schedule schedule =
      BuildShardedSchedule(PartitionStep(Mesh(4, 1, 3), std::vector(4, 3), 1), {.layer_count = 8});
  EXPECT_EQ(SimulateWorld(schedule, /*collective_time=*/0.5), 3 * 8 * 3 + 2 * 0.5);
}

TEST(WeightCollectives, KeepTheSpeedOfAWavefront) {
  constexpr int kRankCount = 4;
  constexpr int kLayerCount = 16;
  const Schedule schedule =
      BuildShardedSchedule({test::MakeUniformPartition(kRankCount, 1, 2 * kRankCount)},
                           {.layer_count = kLayerCount, .is_wavefront = true});
  EXPECT_EQ(SimulateWorld(schedule, /*collective_time=*/0), 2 * 3 * (kLayerCount + kRankCount - 1));
  EXPECT_EQ(std::ranges::count(schedule[0], kUnshard, &Action::kind), 2 * kLayerCount);
}

TEST(WeightCollectives, RandomSchedulesAreValidAndKeepEachRanksCompute) {
  for (int seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(DeriveSeed(seed));
    const int world_size = rng.NextInt(2, 7);
    const int max_segment_count = rng.NextInt(1, 9);
    const Mesh mesh(world_size, rng.NextInt(1, world_size), max_segment_count);
    const std::vector<int> segment_counts =
        test::MakeRandomSegmentCounts(rng, rng.NextInt(1, 12), max_segment_count);
    const std::vector<StepPartition> partitions =
        PartitionStep(mesh, segment_counts, rng.NextInt(1, 3));
    ScheduleOptions options = test::MakeRandomOptions(rng, {});
    options.should_recompute_layers = rng.NextIndex(2) == 0;
    options.are_weights_sharded = true;
    const Schedule schedule = BuildShardedSchedule(partitions, options);
    ASSERT_NO_THROW(SimulateWorld(schedule, /*collective_time=*/1));
    for (const StepPartition& partition : partitions) {
      for (int rank = partition.first_rank;
           ActionList expected : BuildTrainingSchedule(partition, options)) {
        ActionList actual = schedule[rank++];
        ExpectValidResidency(actual, options.is_wavefront ? mesh.pipeline_size() + 1 : 2);
        std::erase_if(actual, std::not_fn(IsCompute));
        std::erase_if(expected, std::not_fn(IsCompute));
        ASSERT_TRUE(actual == expected);
      }
    }
  }
}

}  // namespace
}  // namespace baton
