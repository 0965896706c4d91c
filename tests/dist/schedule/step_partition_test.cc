#include "dist/schedule/step_partition.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "tests/dist/schedule/test_cases.h"

namespace baton {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FieldsAre;

std::vector<int> ComputeRankLoads(const Mesh& mesh, const std::vector<StepPartition>& partitions) {
  std::vector<int> loads(mesh.world_size());
  for (const StepPartition& partition : partitions) {
    for (const MicroBatch& micro_batch : partition.micro_batches) {
      for (int segment_index = 0; segment_index < micro_batch.segment_count(); ++segment_index) {
        loads[micro_batch.GetOwnerRank(segment_index)] +=
            micro_batch.CountActiveSamples(segment_index);
      }
    }
  }
  return loads;
}

TEST(Mesh, RemainingRanksFormASmallerGroup) {
  const Mesh mesh(7, 3, 32);
  EXPECT_EQ(mesh.group_count(), 3);
  EXPECT_EQ(mesh.GetGroupSize(1), 3);
  EXPECT_EQ(mesh.GetGroupSize(2), 1);
  EXPECT_EQ(mesh.GetGroupIndex(5), 1);
  EXPECT_EQ(mesh.GetFirstRank(2), 6);
}

TEST(Mesh, PipelineSizeIsLimitedBySegmentCountAndWorldSize) {
  EXPECT_EQ(Mesh(8, 4, 1).group_count(), 8);
  EXPECT_EQ(Mesh(8, 4, 2).pipeline_size(), 2);
  EXPECT_EQ(Mesh(3, 4, 32).pipeline_size(), 3);
}

TEST(StepPartition, RightAlignsSamples) {
  const MicroBatch micro_batch =
      PartitionStep(Mesh(2, 2, 4), std::vector{1, 4, 2}, 3)[0].micro_batches.at(0);
  EXPECT_THAT(micro_batch.sample_indices, ElementsAre(1, 2, 0));
  EXPECT_THAT((std::vector{micro_batch.CountActiveSamples(0), micro_batch.CountActiveSamples(1),
                           micro_batch.CountActiveSamples(2), micro_batch.CountActiveSamples(3)}),
              ElementsAre(1, 1, 2, 3));
  EXPECT_EQ(micro_batch.GetSampleSegmentIndex(1, 2), 0);
  EXPECT_THAT(micro_batch.segment_ranges, ElementsAre(FieldsAre(0, 0, 3), FieldsAre(1, 3, 4)));
}

TEST(StepPartition, BalancesUnevenSplitsAndGroups) {
  const Mesh mesh(5, 2, 3);
  EXPECT_THAT(ComputeRankLoads(mesh, PartitionStep(mesh, std::vector(10, 3), 1)), Each(6));
}

TEST(StepPartition, ShortMicroBatchesGoToTheLeastLoadedRanks) {
  const Mesh mesh(4, 4, 4);
  EXPECT_THAT(ComputeRankLoads(mesh, PartitionStep(mesh, std::vector{4, 3, 2, 2, 1}, 1)), Each(3));
}

TEST(StepPartition, BalancesMixedLengths) {
  for (const Mesh mesh : {Mesh(2, 2, 32), Mesh(4, 4, 32), Mesh(7, 3, 32), Mesh(4, 1, 32)}) {
    Rng rng(DeriveSeed(mesh.world_size()));
    const auto [min_load, max_load] = std::ranges::minmax(
        ComputeRankLoads(mesh, PartitionStep(mesh, test::MakeRandomSegmentCounts(rng, 64, 32), 2)));
    EXPECT_LE(max_load, 1.1 * min_load) << mesh.world_size();
  }
}

void ExpectRangesCoverSegments(const StepPartition& partition, const MicroBatch& micro_batch) {
  EXPECT_EQ(std::ssize(micro_batch.segment_ranges),
            std::min(partition.rank_count, micro_batch.segment_count()));
  SegmentRange previous = {partition.first_rank - 1, 0, 0};
  for (const SegmentRange& range : micro_batch.segment_ranges) {
    EXPECT_GT(range.rank, previous.rank);
    EXPECT_EQ(range.begin, previous.end);
    EXPECT_GT(range.end, range.begin);
    previous = range;
  }
  EXPECT_EQ(previous.end, micro_batch.segment_count());
  EXPECT_LT(previous.rank, partition.first_rank + partition.rank_count);
}

TEST(StepPartition, AssignsEverySegmentOnceWithoutPadding) {
  for (int seed = 0; seed < 3000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(DeriveSeed(seed));
    const int max_segment_count = rng.NextInt(1, 20);
    const int world_size = rng.NextInt(1, 12);
    const Mesh mesh(world_size, rng.NextInt(1, 8), max_segment_count);
    const std::vector<int> segment_counts =
        test::MakeRandomSegmentCounts(rng, rng.NextIndex(40), max_segment_count);
    const int micro_batch_size = rng.NextInt(1, 6);
    const std::vector<StepPartition> partitions =
        PartitionStep(mesh, segment_counts, micro_batch_size);

    std::vector<int> occurrence_counts(segment_counts.size());
    int next_rank = 0;
    for (const StepPartition& partition : partitions) {
      EXPECT_EQ(partition.first_rank, next_rank);
      next_rank += partition.rank_count;
      std::vector<int> ordered_segment_counts;
      for (const MicroBatch& micro_batch : partition.micro_batches) {
        EXPECT_LE(std::ssize(micro_batch.sample_indices), micro_batch_size);
        EXPECT_NEAR(micro_batch.sample_indices.size(),
                    partition.micro_batches[0].sample_indices.size(), 1);
        for (const int sample_index : micro_batch.sample_indices) {
          ++occurrence_counts[sample_index];
          ordered_segment_counts.push_back(segment_counts[sample_index]);
        }
        ExpectRangesCoverSegments(partition, micro_batch);
      }
      EXPECT_TRUE(std::ranges::is_sorted(ordered_segment_counts, std::greater()));
      EXPECT_EQ(partition.micro_batches.size(),
                (ordered_segment_counts.size() + micro_batch_size - 1) / micro_batch_size);
    }
    EXPECT_EQ(next_rank, world_size);
    EXPECT_THAT(occurrence_counts, Each(1));
    const std::vector<int> loads = ComputeRankLoads(mesh, partitions);
    EXPECT_EQ(std::reduce(loads.begin(), loads.end()),
              std::reduce(segment_counts.begin(), segment_counts.end()));
  }
}

}  // namespace
}  // namespace baton
