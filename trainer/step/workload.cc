#include "trainer/step/workload.h"

#include <algorithm>
#include <ranges>

#include "base/arithmetic.h"
#include "base/random.h"
#include "dist/schedule/weight_collectives.h"

namespace baton {
namespace {

// Strips are counted back from the end. The last segment is a strip of its own, since its length
// differs between samples and a CUDA graph needs a fixed shape. With 10 segments in strips of 4:
//
//   segment index:   0 | 1 2 3 4 | 5 6 7 8 | 9
//   strip index:     0 |    1    |    2    | 3
//
// With a strip length of 1, strips and segments are the same.

// Returns the number of strips that the last `segment_count` segments occupy.
int CountStrips(int64_t segment_count, int strip_length) {
  return segment_count == 0 ? 0 : 1 + static_cast<int>(CeilDivide(segment_count - 1, strip_length));
}

// The segments [begin, end) of a micro-batch.
struct Strip {
  int begin = 0;
  int end = 0;
};

Strip GetStrip(int strip_index, int segment_count, int strip_length) {
  const int later_strip_count = CountStrips(segment_count, strip_length) - 1 - strip_index;
  if (later_strip_count == 0) return {segment_count - 1, segment_count};
  const int end = segment_count - 1 - (later_strip_count - 1) * strip_length;
  return {std::max(0, end - strip_length), end};
}

// Returns the number of segments of `micro_batch` from the first with a label to the end.
int64_t CountSegmentsWithLoss(std::span<const Sample> samples, const MicroBatch& micro_batch,
                              int64_t segment_length) {
  int64_t max_count = 0;
  for (const int sample_index : micro_batch.sample_indices) {
    const Sample& sample = samples[sample_index];
    const int64_t unlabeled_token_count =
        sample.label_count() > 0 ? sample.label_ranges().front().begin - 1 : sample.size();
    max_count = std::max(
        max_count, CountSegments(sample, segment_length) - unlabeled_token_count / segment_length);
  }
  return max_count;
}

Schedule BuildGroupSchedule(std::span<const Sample> samples, const StepPartition& partition,
                            const WorkloadOptions& options, int bucket_count) {
  ScheduleOptions schedule_options = MakeScheduleOptions(
      options.layout, options.layer_count, partition.rank_count, options.are_weights_sharded);
  schedule_options.bptt_window = options.bptt;
  schedule_options.should_overlap_all_reduce = bucket_count > 1;
  for (const MicroBatch& micro_batch : partition.micro_batches) {
    const int loss_strip_count = CountStrips(
        CountSegmentsWithLoss(samples, micro_batch, options.segmentation.segment_length),
        options.layout.strip_length);
    schedule_options.first_loss_segment_indices.push_back(
        options.has_memory_loss ? 0 : micro_batch.segment_count() - loss_strip_count);
  }
  return BuildTrainingSchedule(partition, schedule_options);
}

// Appends to `labels` those of the sample's input tokens [begin, end), from the first token that
// has one. Returns how many it appended. A token's label is the next token.
int64_t AppendSegmentLabels(const Sample& sample, int64_t begin, int64_t end,
                            std::vector<int32_t>& labels) {
  const std::vector<TokenRange>& ranges = sample.label_ranges();
  auto range = std::ranges::upper_bound(ranges, begin + 1, {}, &TokenRange::end);
  if (range == ranges.end() || range->begin > end) return 0;
  const int64_t first_label = std::max(range->begin, begin + 1);
  const int64_t scored_count = end + 1 - first_label;
  labels.resize(labels.size() + scored_count, kNoLabel);
  const std::span scored_labels = std::span(labels).last(scored_count);
  for (; range != ranges.end() && range->begin <= end; ++range) {
    const int64_t offset = std::max(range->begin, first_label);
    sample.Read(offset, scored_labels.subspan(offset - first_label,
                                              std::min(range->end, end + 1) - offset));
  }
  return scored_count;
}

// Calls ReadSegment() for each segment index in [strip.begin, strip.end).
std::vector<Segment> ReadStrip(std::span<const Sample> samples, const MicroBatch& micro_batch,
                               Strip strip, Segmentation segmentation, uint64_t dropout_seed,
                               int64_t preceding_token_count) {
  std::vector<Segment> segments;
  for (int segment_index = strip.begin; segment_index < strip.end; ++segment_index) {
    segments.push_back(ReadSegment(samples, micro_batch, segment_index, segmentation, dropout_seed,
                                   preceding_token_count));
  }
  return segments;
}

}  // namespace

int64_t CountInputTokens(const Sample& sample) {
  return sample.size() - (sample.label_count() > 0 ? 1 : 0);
}

int CountSegments(const Sample& sample, int64_t segment_length) {
  return static_cast<int>(CeilDivide(CountInputTokens(sample), segment_length));
}

std::pair<int64_t, int64_t> GetSegmentTokenRange(const Sample& sample, int64_t segment_index,
                                                 Segmentation segmentation) {
  const int64_t segment_length = segmentation.segment_length;
  const int64_t input_count = CountInputTokens(sample);
  // When aligned to the end, the first segment is short by this many tokens.
  const int64_t missing_token_count =
      segmentation.is_aligned_to_end
          ? CountSegments(sample, segment_length) * segment_length - input_count
          : 0;
  const int64_t begin = segment_index * segment_length - missing_token_count;
  return {std::max<int64_t>(begin, 0), std::min(begin + segment_length, input_count)};
}

MicroBatch MakeAlignedMicroBatch(std::span<const Sample> samples, std::vector<int> sample_indices,
                                 int64_t segment_length) {
  const auto count_segments = [&](int sample_index) {
    return CountSegments(samples[sample_index], segment_length);
  };
  std::ranges::stable_sort(sample_indices, std::greater(), count_segments);
  MicroBatch micro_batch{
      .sample_indices = sample_indices,
      .segment_ranges = {{.rank = 0, .begin = 0, .end = count_segments(sample_indices[0])}}};
  for (const int sample_index : sample_indices)
    micro_batch.sample_segment_counts.push_back(count_segments(sample_index));
  return micro_batch;
}

Segment ReadSegment(std::span<const Sample> samples, const MicroBatch& micro_batch,
                    int segment_index, Segmentation segmentation, uint64_t dropout_seed,
                    int64_t preceding_token_count) {
  Segment segment{.writes_memory = segment_index + 1 < micro_batch.segment_count()};
  const int active_sample_count = micro_batch.CountActiveSamples(segment_index);
  for (int row = 0; row < active_sample_count; ++row) {
    const int sample_index = micro_batch.sample_indices[row];
    const Sample& sample = samples[sample_index];
    const int sample_segment_index = micro_batch.GetSampleSegmentIndex(row, segment_index);
    const auto [begin, end] = GetSegmentTokenRange(sample, sample_segment_index, segmentation);
    const int64_t token_count = end - begin;
    segment.tokens.resize(segment.tokens.size() + token_count);
    sample.Read(begin, std::span(segment.tokens).last(token_count));
    const int64_t scored_count = AppendSegmentLabels(sample, begin, end, segment.labels);
    segment.has_label_gaps |= sample.label_ranges().size() > 1;
    const int64_t token_offset = preceding_token_count + begin;
    segment.chunks.push_back({token_count, scored_count,
                              DeriveSeed(dropout_seed, sample_index, sample_segment_index),
                              token_offset});
    if (token_offset == 0) ++segment.new_sample_count;
  }
  return segment;
}

RankWorkload MakeTrainingWorkload(std::vector<Sample> samples, const WorkloadOptions& options,
                                  uint64_t dropout_seed, int rank, int world_size) {
  const ParallelLayout& layout = options.layout;
  const int64_t segment_length = options.segmentation.segment_length;
  const int strip_length = layout.strip_length;
  RankWorkload workload{.bucket_count = world_size > 1 ? options.bucket_count : 1};

  // Every rank computes the same partition of the batch.
  std::vector<int> strip_counts;
  for (const Sample& sample : samples) {
    strip_counts.push_back(CountStrips(CountSegments(sample, segment_length), strip_length));
    workload.token_count += CountInputTokens(sample);
    workload.label_count += sample.label_count();
    workload.sample_segment_count += CountSegments(sample, segment_length);
  }
  const Mesh mesh(world_size, layout.pipeline_size, options.segment_count);
  const std::vector<StepPartition> partitions =
      PartitionStep(mesh, strip_counts, layout.micro_batch_size);
  workload.partition = partitions[mesh.GetGroupIndex(rank)];
  const auto build_schedule = [&](const StepPartition& partition) {
    return BuildGroupSchedule(samples, partition, options, workload.bucket_count);
  };
  if (options.are_weights_sharded) {
    const std::vector<Schedule> schedules(std::from_range,
                                          partitions | std::views::transform(build_schedule));
    const bool is_wavefront = MakeScheduleOptions(layout, options.layer_count, mesh.pipeline_size(),
                                                  /*are_weights_sharded=*/true)
                                  .is_wavefront;
    workload.actions = std::move(InsertWeightCollectives(schedules, is_wavefront, rank)[rank]);
  } else {
    workload.actions =
        std::move(build_schedule(workload.partition)[rank - workload.partition.first_rank]);
  }

  // The partition's micro-batches count strips. Reading tokens needs the same ones in segments.
  std::vector<MicroBatch> aligned_micro_batches;
  aligned_micro_batches.reserve(workload.partition.micro_batches.size());
  for (const MicroBatch& micro_batch : workload.partition.micro_batches) {
    aligned_micro_batches.push_back(
        MakeAlignedMicroBatch(samples, micro_batch.sample_indices, segment_length));
  }
  workload.read_segments = [samples = std::move(samples), aligned_micro_batches,
                            segmentation = options.segmentation, strip_length,
                            dropout_seed](const Cell& cell) {
    const MicroBatch& micro_batch = aligned_micro_batches[cell.micro_batch_index];
    const Strip strip = GetStrip(cell.segment_index, micro_batch.segment_count(), strip_length);
    return ReadStrip(samples, micro_batch, strip, segmentation, dropout_seed,
                     /*preceding_token_count=*/0);
  };
  return workload;
}

RankWorkload MakeForwardWorkload(std::span<const Sample> samples, const MicroBatch& micro_batch,
                                 int begin, int end, const WorkloadOptions& options,
                                 int64_t preceding_token_count, int rank) {
  const int64_t segment_length = options.segmentation.segment_length;
  const int strip_length = options.layout.strip_length > 1 ? end - begin : 1;
  RankWorkload workload;
  std::vector<int> strip_counts;
  for (int row = 0; row < micro_batch.CountActiveSamples(end - 1); ++row) {
    // The range in the sample's own segment indices. The sample may start after `begin`.
    const int64_t sample_begin = std::max(micro_batch.GetSampleSegmentIndex(row, begin), 0);
    const int64_t sample_end = micro_batch.GetSampleSegmentIndex(row, end);
    strip_counts.push_back(static_cast<int>(CeilDivide(sample_end - sample_begin, strip_length)));
    const int64_t input_count = CountInputTokens(samples[micro_batch.sample_indices[row]]);
    workload.token_count +=
        std::min(sample_end * segment_length, input_count) - sample_begin * segment_length;
  }

  // One pipeline group with one micro-batch, which only a wavefront can spread over the ranks.
  const int group_size = std::min(options.layout.pipeline_size, strip_counts[0]);
  workload.partition = PartitionStep(Mesh(group_size, group_size, group_size), strip_counts,
                                     static_cast<int>(strip_counts.size()))[0];
  if (rank < group_size) {
    workload.actions = BuildEvaluationSchedule(workload.partition, options.layer_count,
                                               /*is_wavefront=*/group_size > 1)[rank];
  }
  workload.read_segments = [=, &micro_batch,
                            segmentation = options.segmentation](const Cell& cell) {
    const int strip_begin = begin + cell.segment_index * strip_length;
    return ReadStrip(samples, micro_batch, {strip_begin, strip_begin + strip_length}, segmentation,
                     /*dropout_seed=*/0, preceding_token_count);
  };
  return workload;
}

}  // namespace baton
