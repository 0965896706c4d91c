#include "trainer/plan/layout_search.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/logging.h"

namespace baton {
namespace {

// Long enough to keep most streams of a wavefront busy, and short enough that few segments remain
// outside full strips.
constexpr int kStripLength = 8;

bool FitsBudget(const StageEstimator& estimator, const ParallelLayout& layout) {
  return estimator.EstimatePeakBytes(layout) <= estimator.machine.budget_bytes;
}

bool FitsPinnedMemory(const StageEstimator& estimator, const ParallelLayout& layout) {
  return estimator.EstimatePinnedBytes(layout) <= estimator.machine.pinned_memory_bytes;
}

// For auto, returns the divisors of the world size and the largest possible size.
std::vector<int> ListPipelineSizes(const StageEstimator& estimator) {
  const auto max_size =
      static_cast<int>(std::min<int64_t>(estimator.machine.world_size, estimator.segment_count));
  if (estimator.config.dist.pipeline != kAuto)
    return {static_cast<int>(std::min<int64_t>(*estimator.config.dist.pipeline, max_size))};
  std::vector<int> pipeline_sizes;
  for (int size = 1; size <= max_size; ++size) {
    if (estimator.machine.world_size % size == 0 || size == max_size)
      pipeline_sizes.push_back(size);
  }
  return pipeline_sizes;
}

// For auto, returns a roughly geometric series of sizes that each split a replica's samples evenly.
std::set<int> ListMicroBatchSizes(const StageEstimator& estimator, int pipeline_size) {
  if (estimator.config.train.micro_batch != kAuto)
    return {static_cast<int>(*estimator.config.train.micro_batch)};
  const int64_t sample_count =
      CeilDivide(estimator.config.train.batch, estimator.machine.world_size / pipeline_size);
  const int64_t max_size =
      std::min(sample_count, GetMaxUsefulBatchSize(estimator.footprint, estimator.machine.is_gpu));
  std::set<int> sizes;
  for (int64_t size = max_size; size > 0; size = size > 4 ? size * 2 / 3 : size - 1) {
    sizes.insert(static_cast<int>(CeilDivide(sample_count, CeilDivide(sample_count, size))));
  }
  return sizes;
}

// Adds activation recomputation to `layout` as train.replay requests. For auto, adds the least that
// fits the budget, or the setting with the least memory if none fits.
ParallelLayout ChooseRecomputation(const StageEstimator& estimator, ParallelLayout layout) {
  const std::optional<bool> requested = estimator.config.train.replay;
  const bool fits = FitsBudget(estimator, layout) && FitsPinnedMemory(estimator, layout);
  if (requested == false || (requested == kAuto && fits)) return layout;
  layout.should_recompute = true;
  layout.max_live_segments = layout.recompute_interval = estimator.FindMinMemoryInterval(layout);
  // Saving fewer states lowers the pinned memory.
  for (ParallelLayout candidate = layout; !FitsPinnedMemory(estimator, layout) &&
                                          candidate.recompute_interval < estimator.segment_count;) {
    candidate.max_live_segments = candidate.recompute_interval *= 2;
    if (FitsPinnedMemory(estimator, candidate)) layout = candidate;
  }
  if (requested == true) return layout;
  const auto fits_in_memory = [&](int max_live_segments) {
    ParallelLayout candidate = layout;
    candidate.max_live_segments = max_live_segments;
    // Only with layer recomputation does a live segment pin more than a recomputed one.
    return FitsBudget(estimator, candidate) &&
           (!layout.should_recompute_layers || FitsPinnedMemory(estimator, candidate));
  };
  const auto larger_limits = std::views::iota(
      layout.max_live_segments + 1,
      layout.max_live_segments + 1 + static_cast<int>(2 * estimator.segment_count));
  layout.max_live_segments += static_cast<int>(
      std::ranges::partition_point(larger_limits, fits_in_memory) - larger_limits.begin());
  return layout;
}

// Appends `layout` with the least recomputation that fits. If none does, also appends it with
// offloading, as far as the config allows that.
void AppendWithRecomputation(const StageEstimator& estimator, ParallelLayout layout,
                             std::vector<ParallelLayout>& layouts) {
  const std::optional<bool> requested = estimator.config.train.offload;
  layout.should_offload_inputs = requested == true;
  layouts.push_back(ChooseRecomputation(estimator, layout));
  if (requested != kAuto || !estimator.machine.is_gpu || FitsBudget(estimator, layouts.back()))
    return;
  layout.should_offload_inputs = true;
  layouts.push_back(ChooseRecomputation(estimator, layout));
}

// Appends the variants of `layout` with each schedule.
void AppendSchedules(const StageEstimator& estimator, const ParallelLayout& layout,
                     std::vector<ParallelLayout>& layouts) {
  const Config& config = estimator.config;
  const bool is_pipelined = layout.pipeline_size > 1;
  std::vector<PipelineSchedule> schedules = {PipelineSchedule::k1F1B};
  if (is_pipelined && !estimator.RunsLayerByLayer(layout))
    schedules.emplace_back(PipelineSchedule::kZeroBubble);
  if (estimator.footprint.is_layerwise) schedules.emplace_back(PipelineSchedule::kWavefront);
  if (config.dist.schedule != kAuto) schedules = {*config.dist.schedule};
  for (const PipelineSchedule schedule : schedules) {
    ParallelLayout variant = layout;
    variant.schedule = schedule;
    const bool is_wavefront = estimator.GetScheduleOptions(variant).is_wavefront;
    if (is_wavefront) variant.should_recompute_layers = false;
    const bool uses_graphs = !estimator.RunsLayerByLayer(variant) &&
                             ShouldUseCudaGraphs(config, estimator.footprint,
                                                 estimator.machine.is_gpu, layout.micro_batch_size);
    if (schedule == PipelineSchedule::kWavefront && !is_wavefront) {
      // Strips need CUDA graphs, and would move the boundaries of BPTT windows. If samples join
      // within strips, their shapes rarely repeat.
      const bool can_use_strips =
          uses_graphs && estimator.segment_count > kStripLength + 1 &&
          (!config.curriculum.mixed || layout.micro_batch_size == 1) &&
          (!GetEffectiveBptt(config, estimator.footprint, estimator.stage) ||
           !estimator.footprint.has_recurrent_gradient);
      if (!can_use_strips && config.dist.schedule == kAuto) continue;
      if (can_use_strips) variant.strip_length = kStripLength;
    }
    AppendWithRecomputation(estimator, variant, layouts);
    // Graphs take more memory, so the layout may need less recomputation without them.
    if (uses_graphs && config.cuda_graphs == kAuto && !FitsBudget(estimator, variant)) {
      variant.allows_cuda_graphs = false;
      variant.strip_length = 1;
      AppendWithRecomputation(estimator, variant, layouts);
    }
  }
}

// Returns the layouts that the config allows and whose offloaded inputs fit, simplest first.
std::vector<ParallelLayout> ListCandidateLayouts(const StageEstimator& estimator) {
  std::vector<ParallelLayout> layouts;
  double min_pinned_bytes = INFINITY;
  const auto append_layouts = [&](bool should_recompute_layers) {
    for (const int pipeline_size : ListPipelineSizes(estimator)) {
      for (const int micro_batch_size : ListMicroBatchSizes(estimator, pipeline_size)) {
        AppendSchedules(estimator,
                        {.pipeline_size = pipeline_size,
                         .micro_batch_size = micro_batch_size,
                         .should_recompute_layers = should_recompute_layers},
                        layouts);
      }
    }
    std::erase_if(layouts, [&](const ParallelLayout& layout) {
      const double pinned_bytes = estimator.EstimatePinnedBytes(layout);
      min_pinned_bytes = std::min(min_pinned_bytes, pinned_bytes);
      return pinned_bytes > estimator.machine.pinned_memory_bytes;
    });
  };
  const auto& train = estimator.config.train;
  append_layouts(train.replay_layers == true);
  if (train.replay_layers == kAuto && train.replay != false &&
      std::ranges::none_of(layouts,
                           [&](const auto& layout) { return FitsBudget(estimator, layout); }))
    append_layouts(true);
  if (layouts.empty()) {
    throw UserError(
        "train.offload is true, but stage {} would pin {:.2f} GiB of host memory for each rank, "
        "over the limit of {:.2f} GiB; set train.offload=auto",
        estimator.stage + 1, min_pinned_bytes / 0x1p30,
        estimator.machine.pinned_memory_bytes / 0x1p30);
  }
  return layouts;
}

ParallelLayout FindMinMemoryLayout(const StageEstimator& estimator,
                                   const std::vector<ParallelLayout>& layouts) {
  return std::ranges::min(layouts, {}, [&](const ParallelLayout& layout) {
    return estimator.EstimatePeakBytes(layout);
  });
}

}  // namespace

int64_t GetMaxUsefulBatchSize(const ModelFootprint& footprint, bool is_gpu) {
  return std::max<int64_t>(1, (is_gpu ? 65536 : 4096) / footprint.row_count);
}

bool CanShardWeights(const Config& config, const ModelFootprint& footprint,
                     const MachineProfile& machine) {
  return machine.world_size > 1 && config.dist.shard_weights != false &&
         config.dist.shard_optimizer != false && config.model.tuning.kind == TuningKind::kFull &&
         footprint.shardable_gradient_bytes > 0;
}

TimedLayout FindFastestLayout(const StageEstimator& estimator) {
  const std::vector<ParallelLayout> layouts = ListCandidateLayouts(estimator);
  TimedLayout best{FindMinMemoryLayout(estimator, layouts)};
  for (const ParallelLayout& layout : layouts) {
    if (!FitsBudget(estimator, layout) ||
        estimator.EstimateMinStepSeconds(layout) >= kRequiredTimeRatio * best.seconds)
      continue;
    const double seconds = estimator.SimulateStepTime(layout).seconds;
    VLOG(2) << "stage " << estimator.stage + 1 << ": " << DescribeLayout(layout) << " takes "
            << seconds << " s per step";
    if (seconds < kRequiredTimeRatio * best.seconds) best = {layout, seconds};
  }
  return best;
}

double EstimateMinBytes(const StageEstimator& estimator) {
  return estimator.EstimatePeakBytes(
      FindMinMemoryLayout(estimator, ListCandidateLayouts(estimator)));
}

}  // namespace baton
