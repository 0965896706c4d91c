// Divides the samples and segments of a step among the ranks. These are pure functions, so every
// rank computes the same partition without communication.
#pragma once

#include <span>
#include <vector>

namespace baton {

// Arranges the ranks in pipeline groups: as many groups of pipeline_size() consecutive ranks as
// fit, and one smaller group of the remaining ranks. A group pipelines the segments of its samples
// over its ranks, and different groups are data-parallel. Every rank holds all the weights, so
// gradients are all-reduced over the whole world.
//
//   Mesh(7, 3, 32):   group 0: ranks 0 1 2   group 1: ranks 3 4 5   group 2: rank 6
class Mesh {
 public:
  // The pipeline size is the minimum of the three arguments, which must be at least 1.
  // `max_segment_count` is the segment count of the longest sample.
  Mesh(int world_size, int requested_pipeline_size, int max_segment_count);

  int world_size() const { return world_size_; }
  int pipeline_size() const { return pipeline_size_; }
  int group_count() const { return (world_size_ + pipeline_size_ - 1) / pipeline_size_; }
  int GetGroupIndex(int rank) const { return rank / pipeline_size_; }
  int GetFirstRank(int group_index) const { return group_index * pipeline_size_; }
  int GetGroupSize(int group_index) const;

 private:
  int world_size_;
  int pipeline_size_;
};

// The segments [begin, end) of a micro-batch, and the world rank that computes them.
struct SegmentRange {
  int rank = 0;
  int begin = 0;
  int end = 0;
};

// Samples that are computed together. They are right-aligned, so that no segment is padding: a
// sample of n segments is active in the last n segments of the micro-batch. For samples of 4, 2 and
// 1 segments on two ranks:
//
//   segment_index          0  1  2 | 3
//   row 0                  0  1  2 | 3      The entries are GetSampleSegmentIndex().
//   row 1                  .  .  0 | 1
//   row 2                  .  .  . | 0
//   CountActiveSamples()   1  1  2 | 3
//   GetOwnerRank()         0  0  0 | 1
struct MicroBatch {
  std::vector<int> sample_indices;  // Indices into the step's samples, longest first. Never empty.
  std::vector<int> sample_segment_counts;  // One for each of those samples.
  // Non-empty ranges that cover all segments, in increasing order of rank.
  std::vector<SegmentRange> segment_ranges;

  int segment_count() const { return sample_segment_counts.front(); }
  // Returns how many samples, which are the first rows, have a segment at `segment_index`. The
  // count never decreases with `segment_index`.
  int CountActiveSamples(int segment_index) const;
  // Converts the micro-batch's `segment_index` to an index into the segments of the sample in row
  // `row_index`. The result is negative before that sample starts.
  int GetSampleSegmentIndex(int row_index, int segment_index) const {
    return segment_index - (segment_count() - sample_segment_counts[row_index]);
  }
  // Returns the world rank that computes `segment_index`.
  int GetOwnerRank(int segment_index) const;
};

// The work of one pipeline group, the ranks [first_rank, first_rank + rank_count), in a step.
struct StepPartition {
  int first_rank = 0;
  int rank_count = 1;
  std::vector<MicroBatch> micro_batches;  // Longest first. May be empty.
};

// Partitions a step whose sample i has segment_counts[i] >= 1 segments. The result is indexed by
// group. Groups get segments in proportion to their rank counts. A group's samples are split into
// the fewest micro-batches of at most `micro_batch_size` samples, whose sizes differ by at most
// one. Segment ranges are chosen to balance the ranks' loads over the step, where a load is the sum
// of CountActiveSamples() over a rank's segments.
std::vector<StepPartition> PartitionStep(const Mesh& mesh, std::span<const int> segment_counts,
                                         int micro_batch_size);

}  // namespace baton
