#include "trainer/plan/stage_estimator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "base/arithmetic.h"
#include "trainer/plan/rank_load.h"

namespace baton {
namespace {

// The number of labels in a short answer, including its EOS token.
constexpr double kShortAnswerLabels = 3;

// Returns the row count of each buffer that gathers weight gradients, or 0 if gathering can't pay.
int64_t ChooseGatherCapacity(const StageEstimator& estimator, const RankLoad& load) {
  const ModelFootprint& footprint = estimator.footprint;
  if (footprint.weight_gradient_flops == 0 || estimator.freezes_backbone || footprint.is_fp8)
    return 0;
  // With these row counts a GEMM is limited by arithmetic, which is slower in fp32.
  const double target_rows = footprint.is_bf16 ? 4096 : 1024;
  constexpr double kMaxBytes = 0x1p31;
  const double cell_rows = load.micro_batch_size * footprint.row_count;
  const double capacity =
      std::min({target_rows, cell_rows * load.micro_batch_count * estimator.segment_count,
                kMaxBytes / footprint.deferred_bytes * footprint.row_count});
  return kMinGatheredJobCount * cell_rows <= capacity ? static_cast<int64_t>(capacity) : 0;
}

}  // namespace

std::optional<int64_t> GetEffectiveBptt(const Config& config, const ModelFootprint& footprint,
                                        int64_t stage) {
  if (!footprint.has_recurrent_gradient) return 1;
  if (config.train.bptt >= config.curriculum.segments[stage]) return std::nullopt;
  return config.train.bptt;
}

int GetGradientBucketCount(const ModelFootprint& footprint) {
  return static_cast<int>(std::clamp(footprint.gradient_bytes / 0x1p25, 1.0, 8.0));
}

double GetLabelFraction(const Config& config, const ModelFootprint& footprint, int64_t stage) {
  constexpr std::array<std::string_view, 5> kLongAnswerTasks = {"text", "records", "copy",
                                                                "reverse", "quadratic"};
  if (footprint.max_label_count == 0) return 0;
  const TaskMix& stage_tasks = config.curriculum.tasks[stage];
  double labeled_weight = 0, total_weight = 0;
  for (const WeightedTask& task : stage_tasks.empty() ? config.data.tasks : stage_tasks) {
    if (std::ranges::contains(kLongAnswerTasks, task.name)) labeled_weight += task.weight;
    total_weight += task.weight;
  }
  return total_weight > 0 ? labeled_weight / total_weight : 0;
}

RankLoad ComputeRankLoad(const StageEstimator& estimator, const ParallelLayout& layout) {
  const int64_t sample_count =
      CeilDivide(estimator.config.train.batch, estimator.machine.world_size / layout.pipeline_size);
  const int64_t micro_batch_count = CeilDivide(sample_count, layout.micro_batch_size);
  const int64_t segments_per_rank =
      CeilDivide(estimator.segment_count, int64_t{layout.pipeline_size} * layout.strip_length);
  // An answer may straddle two BPTT windows, and a wavefront then holds both.
  const std::optional<int64_t> bptt =
      GetEffectiveBptt(estimator.config, estimator.footprint, estimator.stage);
  const bool is_wavefront = layout.schedule == PipelineSchedule::kWavefront;
  // If every segment has a loss, a wavefront holds all windows.
  const bool holds_all_windows =
      !bptt ||
      (is_wavefront && (estimator.footprint.has_memory_loss || estimator.label_fraction > 0));
  const int64_t trained_segment_count =
      holds_all_windows ? segments_per_rank : *bptt * (is_wavefront ? 2 : 1);
  const bool is_serial =
      layout.pipeline_size == 1 ||
      (estimator.shard_weights && layout.schedule == PipelineSchedule::kWavefront);
  const int64_t max_in_flight_count =
      is_serial ? 1 : layout.pipeline_size * (layout.should_recompute ? 2 : 1);
  RankLoad load{.micro_batch_size = 1.0 * CeilDivide(sample_count, micro_batch_count),
                .micro_batch_count = 1.0 * micro_batch_count,
                .in_flight_count = 1.0 * std::min(micro_batch_count, max_in_flight_count),
                .pending_segment_count = 1.0 * std::min(segments_per_rank, trained_segment_count)};
  const double pending_count = load.in_flight_count * load.pending_segment_count;
  load.live_segment_count = layout.should_recompute
                                ? std::min<double>(layout.max_live_segments, pending_count)
                                : pending_count;
  load.recomputed_segment_count = pending_count - load.live_segment_count;

  const ModelFootprint& footprint = estimator.footprint;
  const bool is_labeled = estimator.label_fraction > 0;
  const double label_count =
      is_labeled ? 1.0 * layout.strip_length * footprint.max_label_count : kShortAnswerLabels;
  load.saved_bytes = layout.strip_length * footprint.activation_bytes +
                     (is_labeled ? label_count * footprint.label_bytes : 0);
  load.logit_bytes = std::min(label_count, footprint.logit_chunk_rows / load.micro_batch_size) *
                     (footprint.logit_bytes + footprint.logit_gradient_bytes);
  return load;
}

ScheduleOptions StageEstimator::GetScheduleOptions(const ParallelLayout& layout) const {
  return MakeScheduleOptions(layout, footprint.layer_count, layout.pipeline_size, shard_weights);
}

ExecutionPolicy StageEstimator::MakeExecutionPolicy(const ParallelLayout& layout) const {
  ExecutionPolicy policy{.offloads_inputs = layout.should_offload_inputs,
                         .omits_backbone_gradient = freezes_backbone};
  if (RunsLayerByLayer(layout)) return policy;
  const RankLoad load = ComputeRankLoad(*this, layout);
  policy.gather_capacity = ChooseGatherCapacity(*this, load);
  if ((!layout.allows_cuda_graphs && config.cuda_graphs == kAuto) ||
      !ShouldUseCudaGraphs(config, footprint, machine.is_gpu, std::llround(load.micro_batch_size)))
    return policy;
  // A slot also holds the forward pass's temporaries. A backward pass holds the operands of all its
  // weight gradients, which run on a second stream.
  const int cell_count = GetScheduleOptions(layout).cells_per_segment();
  const auto count_pool_bytes = [&](double segment_bytes) {
    return std::llround(
        load.micro_batch_size *
        (segment_bytes / cell_count + footprint.scratch_bytes / (cell_count > 1 ? 2 : 1)));
  };
  policy.cuda_graphs = {.slot_bytes = count_pool_bytes(load.saved_bytes),
                        .shared_pool_bytes = count_pool_bytes(layout.strip_length *
                                                              GetWeightGradOperandBytes(footprint)),
                        .is_reserved = layout.strip_length == 1};
  return policy;
}

}  // namespace baton
