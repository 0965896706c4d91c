// Generators of partitions and options for the schedule tests.
#pragma once

#include <vector>

#include "base/random.h"
#include "dist/schedule/schedule.h"
#include "dist/schedule/step_partition.h"

namespace baton::test {

// With probability 1/3 all samples have `max_segment_count` segments. Otherwise they are mixed.
inline std::vector<int> MakeRandomSegmentCounts(Rng& rng, int sample_count, int max_segment_count) {
  const int64_t min_segment_count = rng.NextIndex(3) == 0 ? max_segment_count : 1;
  std::vector<int> segment_counts(sample_count);
  for (int& segment_count : segment_counts)
    segment_count = rng.NextInt(min_segment_count, max_segment_count);
  return segment_counts;
}

inline ScheduleOptions MakeRandomOptions(Rng& rng, const StepPartition& partition) {
  ScheduleOptions options;
  options.layer_count = rng.NextInt(1, 3);
  options.bptt_window = rng.NextIndex(2) == 0 ? 0 : rng.NextInt(1, 6);
  options.should_recompute = rng.NextIndex(2) == 0;
  options.is_wavefront = rng.NextIndex(3) == 0;
  if (rng.NextIndex(2) == 0) {
    options.max_live_segments = rng.NextInt(1, 8);
    options.recompute_interval = rng.NextInt(1, options.max_live_segments);
  }
  options.max_deferred_cells = rng.NextIndex(4) == 0 ? 1000 : rng.NextIndex(4);
  if (rng.NextIndex(2) == 0) return options;
  for (const MicroBatch& micro_batch : partition.micro_batches) {
    options.first_loss_segment_indices.push_back(rng.NextInt(0, micro_batch.segment_count()));
  }
  return options;
}

// Returns the partition of one pipeline group whose micro-batches each have one sample.
inline StepPartition MakeUniformPartition(int rank_count, int micro_batch_count,
                                          int segment_count) {
  return PartitionStep(Mesh(rank_count, rank_count, segment_count),
                       std::vector(micro_batch_count, segment_count), 1)
      .front();
}

}  // namespace baton::test
