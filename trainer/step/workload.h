// Turns samples into one rank's workload: its list of actions, and the segments that they read.
//
// The samples of a micro-batch are aligned at their last segments, so no segment is padding. A
// segment index refers to the micro-batch unless it is said to be the sample's own:
//
//   segment index:   0    1    2    3
//   sample A:        A0   A1   A2   A3
//   sample B:                  B0   B1
//
// With ParallelLayout::strip_length > 1, a cell is a strip of consecutive segments. The partition
// and the schedule then count strips wherever they say "segment"; only this file expands them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "data/sample.h"
#include "dist/schedule/schedule.h"
#include "dist/schedule/step_partition.h"
#include "model/segment.h"
#include "trainer/plan/layout.h"

namespace baton {

struct RankWorkload {
  StepPartition partition;  // Of this rank's pipeline group.
  ActionList actions;
  // Returns a cell's segments. Tokens are read on demand, so a rank holds only one cell's.
  std::function<std::vector<Segment>(const Cell&)> read_segments;
  // For evaluation. If set, it receives the loss of each label of a segment other than kNoLabel,
  // and no sum is computed.
  std::function<void(const Segment&, std::span<const double>)> on_token_losses;
  int bucket_count = 1;  // Of the gradient all-reduce.
  double dropout = 0;
  double memory_dropout = 0;
  ExecutionPolicy policy;
  // Totals over all ranks: the tokens that the model reads, and those that have a loss.
  int64_t token_count = 0;
  int64_t label_count = 0;
  // The (sample, segment) pairs of a training step, over all ranks. 0 in evaluation, which has no
  // use for a memory's loss and metrics.
  int64_t sample_segment_count = 0;
};

// The settings that are constant within a curriculum stage or an evaluation.
struct WorkloadOptions {
  Segmentation segmentation;
  int segment_count = 1;  // The maximum in a sample.
  int layer_count = 1;
  int bptt = 0;  // As ScheduleOptions::bptt_window: 0 never truncates.
  ParallelLayout layout;
  int bucket_count = 1;  // Of the gradient all-reduce, if there are several ranks.
  bool are_weights_sharded = false;
  bool has_memory_loss = false;  // MemorySpec::has_loss: every segment needs a backward pass.
};

// Returns the number of tokens that the model reads: all of a prompt, and all but the last of a
// sample with labels, whose last token is only a label.
int64_t CountInputTokens(const Sample& sample);
// Returns the number of segments that those tokens fill.
int CountSegments(const Sample& sample, int64_t segment_length);

// Returns the input tokens [begin, end) of the sample's own segment `segment_index`.
std::pair<int64_t, int64_t> GetSegmentTokenRange(const Sample& sample, int64_t segment_index,
                                                 Segmentation segmentation);

// Returns the samples at `sample_indices`, longest first, as one micro-batch on rank 0. It counts
// segments, never strips.
MicroBatch MakeAlignedMicroBatch(std::span<const Sample> samples, std::vector<int> sample_indices,
                                 int64_t segment_length);

// Reads the tokens and labels of one segment of such a micro-batch. Each sample's dropout masks
// derive from `dropout_seed`, its index and its own segment index. `preceding_token_count`, a
// multiple of the segment length, is the number of tokens that were read before each sample.
Segment ReadSegment(std::span<const Sample> samples, const MicroBatch& micro_batch,
                    int segment_index, Segmentation segmentation, uint64_t dropout_seed,
                    int64_t preceding_token_count = 0);

// Returns the part of a training step that `rank` runs. `samples` is the global batch, which must
// be the same on all ranks.
RankWorkload MakeTrainingWorkload(std::vector<Sample> samples, const WorkloadOptions& options,
                                  uint64_t dropout_seed, int rank, int world_size);

// Returns the forward pass over the segments [begin, end) of an aligned `micro_batch`, pipelined
// over up to `options.layout.pipeline_size` ranks from rank 0. With a pipeline size of 1, pass
// `rank` 0 on every rank. With a strip length over 1, the whole range is one cell. `samples` and
// `micro_batch` must outlive the workload.
RankWorkload MakeForwardWorkload(std::span<const Sample> samples, const MicroBatch& micro_batch,
                                 int begin, int end, const WorkloadOptions& options,
                                 int64_t preceding_token_count, int rank);

}  // namespace baton
