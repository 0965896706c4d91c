#include "dist/schedule/step_partition.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <queue>
#include <utility>

#include "base/arithmetic.h"
#include "base/logging.h"

namespace baton {
namespace {

// Returns each group's sample indices, longest first. Greedy: each sample goes to the group that
// has the lowest load per rank after taking it.
std::vector<std::vector<int>> AssignSamplesToGroups(const Mesh& mesh,
                                                    std::span<const int> segment_counts) {
  std::vector<int> sample_indices(segment_counts.size());
  std::ranges::iota(sample_indices, 0);
  std::ranges::sort(sample_indices, {}, [&](int i) { return std::pair(-segment_counts[i], i); });

  struct GroupLoad {
    int64_t load;
    int group_index;
    auto operator<=>(const GroupLoad&) const = default;
  };
  std::priority_queue<GroupLoad, std::vector<GroupLoad>, std::greater<>> full_groups;
  for (int i = 0; i < mesh.world_size() / mesh.pipeline_size(); ++i) full_groups.push({0, i});
  // The smaller last group, if there is one.
  const int remainder_rank_count = mesh.world_size() % mesh.pipeline_size();
  int64_t remainder_load = 0;

  std::vector<std::vector<int>> samples_by_group(mesh.group_count());
  for (const int sample_index : sample_indices) {
    const int segment_count = segment_counts[sample_index];
    const auto [load, group_index] = full_groups.top();
    // Compares the two loads per rank, cross-multiplied.
    if ((remainder_load + segment_count) * mesh.pipeline_size() <
        (load + segment_count) * remainder_rank_count) {
      remainder_load += segment_count;
      samples_by_group.back().push_back(sample_index);
    } else {
      full_groups.pop();
      full_groups.push({load + segment_count, group_index});
      samples_by_group[group_index].push_back(sample_index);
    }
  }
  return samples_by_group;
}

std::vector<MicroBatch> SplitIntoMicroBatches(const std::vector<int>& sample_indices,
                                              std::span<const int> segment_counts,
                                              int64_t micro_batch_size) {
  const int64_t sample_count = std::ssize(sample_indices);
  const int64_t micro_batch_count = CeilDivide(sample_count, micro_batch_size);
  std::vector<MicroBatch> micro_batches(micro_batch_count);
  for (int64_t i = 0; i < micro_batch_count; ++i) {
    MicroBatch& micro_batch = micro_batches[i];
    // Rounding down gives the smaller size to the first micro-batch, which has the longest samples.
    micro_batch.sample_indices.assign(
        sample_indices.begin() + sample_count * i / micro_batch_count,
        sample_indices.begin() + sample_count * (i + 1) / micro_batch_count);
    for (const int sample_index : micro_batch.sample_indices)
      micro_batch.sample_segment_counts.push_back(segment_counts[sample_index]);
  }
  return micro_batches;
}

// For fewer segments than ranks: gives one segment to each of the least loaded ranks.
std::vector<SegmentRange> SplitOverLeastLoadedRanks(int segment_count,
                                                    const std::vector<int64_t>& rank_loads) {
  std::vector<int> ranks(rank_loads.size());
  std::ranges::iota(ranks, 0);
  std::ranges::nth_element(ranks, ranks.begin() + segment_count, {},
                           [&](int rank) { return std::pair(rank_loads[rank], rank); });
  std::sort(ranks.begin(), ranks.begin() + segment_count);
  std::vector<SegmentRange> ranges(segment_count);
  for (int i = 0; i < segment_count; ++i) ranges[i] = {ranks[i], i, i + 1};
  return ranges;
}

// Gives every rank a range. cumulative_loads[s] is the load of the micro-batch's segments [0, s).
// The boundaries balance the loads of the step so far, not of this micro-batch alone, so the extra
// segment of an uneven split rotates: 3 segments on 2 ranks are split 2+1, then 1+2.
std::vector<SegmentRange> SplitOverAllRanks(const std::vector<int64_t>& cumulative_loads,
                                            const std::vector<int64_t>& rank_loads) {
  const int segment_count = static_cast<int>(cumulative_loads.size()) - 1;
  const int rank_count = static_cast<int>(rank_loads.size());
  const int64_t total_load =
      std::ranges::fold_left(rank_loads, cumulative_loads.back(), std::plus());
  std::vector<SegmentRange> ranges(rank_count);
  int64_t previous_load = 0;  // Of ranks [0, rank], from earlier micro-batches.
  int begin = 0;
  for (int rank = 0; rank < rank_count; ++rank) {
    previous_load += rank_loads[rank];
    // The distance of the load of ranks [0, rank] from their even share, times `rank_count`.
    const auto get_imbalance = [&](int end) {
      return std::abs((previous_load + cumulative_loads[end]) * rank_count -
                      total_load * (rank + 1));
    };
    const int max_end = segment_count - (rank_count - 1 - rank);  // Later ranks need one each.
    int end = begin + 1;
    while (end < max_end && get_imbalance(end + 1) <= get_imbalance(end)) ++end;
    ranges[rank] = {rank, begin, end};
    begin = end;
  }
  return ranges;
}

// Fills `segment_ranges` of each micro-batch.
void AssignSegmentRanges(StepPartition& partition) {
  std::vector<int64_t> rank_loads(partition.rank_count);
  for (MicroBatch& micro_batch : partition.micro_batches) {
    const int segment_count = micro_batch.segment_count();
    std::vector<int64_t> cumulative_loads(segment_count + 1);
    for (int i = 0; i < segment_count; ++i)
      cumulative_loads[i + 1] = cumulative_loads[i] + micro_batch.CountActiveSamples(i);
    micro_batch.segment_ranges = segment_count < partition.rank_count
                                     ? SplitOverLeastLoadedRanks(segment_count, rank_loads)
                                     : SplitOverAllRanks(cumulative_loads, rank_loads);
    for (SegmentRange& range : micro_batch.segment_ranges) {
      rank_loads[range.rank] += cumulative_loads[range.end] - cumulative_loads[range.begin];
      range.rank += partition.first_rank;  // From a rank of the group to a world rank.
    }
  }
}

}  // namespace

Mesh::Mesh(int world_size, int requested_pipeline_size, int max_segment_count)
    : world_size_(world_size),
      pipeline_size_(std::min({requested_pipeline_size, max_segment_count, world_size})) {
  CHECK_GE(pipeline_size_, 1) << "world_size=" << world_size
                              << ", requested_pipeline_size=" << requested_pipeline_size
                              << ", max_segment_count=" << max_segment_count;
}

int Mesh::GetGroupSize(int group_index) const {
  return std::min(pipeline_size_, world_size_ - GetFirstRank(group_index));
}

int MicroBatch::CountActiveSamples(int segment_index) const {
  const auto has_started = [&](int length) { return length >= segment_count() - segment_index; };
  return static_cast<int>(std::ranges::partition_point(sample_segment_counts, has_started) -
                          sample_segment_counts.begin());
}

int MicroBatch::GetOwnerRank(int segment_index) const {
  CHECK(segment_index >= 0 && segment_index < segment_count())
      << "segment_index " << segment_index << " is outside [0, " << segment_count() << ")";
  return std::ranges::upper_bound(segment_ranges, segment_index, {}, &SegmentRange::end)->rank;
}

std::vector<StepPartition> PartitionStep(const Mesh& mesh, std::span<const int> segment_counts,
                                         int micro_batch_size) {
  CHECK_GE(micro_batch_size, 1);
  for (size_t i = 0; i < segment_counts.size(); ++i)
    CHECK_GE(segment_counts[i], 1) << "sample " << i << " has no segments";
  const std::vector<std::vector<int>> samples_by_group =
      AssignSamplesToGroups(mesh, segment_counts);
  std::vector<StepPartition> partitions(mesh.group_count());
  for (int i = 0; i < mesh.group_count(); ++i) {
    partitions[i] = {mesh.GetFirstRank(i), mesh.GetGroupSize(i),
                     SplitIntoMicroBatches(samples_by_group[i], segment_counts, micro_batch_size)};
    AssignSegmentRanges(partitions[i]);
  }
  return partitions;
}

}  // namespace baton
