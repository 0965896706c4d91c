// StageEstimator's estimates of time.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "data/mix.h"
#include "dist/schedule/simulator.h"
#include "dist/schedule/weight_collectives.h"
#include "trainer/plan/rank_load.h"

namespace baton {
namespace {

// A step with more cells is simulated with consecutive segments merged into longer cells.
constexpr int64_t kMaxSimulatedCells = 8192;

// Returns the mean length of a sample's last segment, as a fraction of the segment length.
double GetLastSegmentFill(const StageEstimator& estimator) {
  constexpr double kQuestionTokens = 8;
  const std::optional<int64_t> margin = estimator.config.data.margin;
  const double question_fill =
      margin && HasLongContextTask(estimator.config.data.tasks)
          ? 1 - std::clamp((*margin - kQuestionTokens) / estimator.config.segment_length(), 0.0,
                           0.99)
          : 0.5;
  return std::lerp(question_fill, 1.0, estimator.label_fraction);
}

int64_t GetMinSegmentCount(const StageEstimator& estimator) {
  const auto& curriculum = estimator.config.curriculum;
  return StageSampling{estimator.config.segment_length(), estimator.segment_count, curriculum.mixed,
                       curriculum.min_fraction}
      .GetMinSegmentCount();
}

// Returns the mean length of a sample, in segments.
double GetMeanSegmentCount(const StageEstimator& estimator) {
  return (GetMinSegmentCount(estimator) + estimator.segment_count) / 2.0 - 1 +
         GetLastSegmentFill(estimator);
}

// Returns the mean number of segments of a sample that are computed. Without a memory state, only
// those with labels are.
double GetMeanComputedSegments(const StageEstimator& estimator) {
  return std::lerp(GetLastSegmentFill(estimator), GetMeanSegmentCount(estimator),
                   estimator.footprint.state_bytes > 0 || estimator.footprint.has_memory_statistics
                       ? 1
                       : estimator.label_fraction);
}

// Truncated BPTT skips the backward pass only of windows without a label.
bool TrainsEverySegment(const StageEstimator& estimator) {
  return !GetEffectiveBptt(estimator.config, estimator.footprint, estimator.stage) ||
         estimator.label_fraction > 0 || estimator.footprint.has_memory_loss;
}

// The time from the last backward pass to the next step.
struct StepTail {
  double wait_seconds = 0;    // The exposed all-reduce, and the all-gather of a sharded optimizer.
  double update_seconds = 0;  // The optimizer's computation.
};

// `overlapped_seconds` is the computation that can overlap with the gradient all-reduce.
StepTail EstimateStepTail(const StageEstimator& estimator, double overlapped_seconds) {
  const ModelFootprint& footprint = estimator.footprint;
  const MachineProfile& machine = estimator.machine;
  const int bucket_count = GetGradientBucketCount(footprint);
  const double sharded_bytes = estimator.shard_weights ? footprint.shardable_gradient_bytes : 0;
  const double updated_fraction =
      estimator.freezes_backbone ? footprint.memory_gradient_bytes / footprint.gradient_bytes : 1;
  const double replicated_bytes = updated_fraction * (footprint.gradient_bytes - sharded_bytes);
  // A frozen gradient is only zeroed, and read for the norm.
  const double update_seconds = std::lerp(2 * footprint.gradient_bytes / machine.memory_bandwidth,
                                          estimator.cost_model.update_seconds(), updated_fraction);
  const double all_reduce_seconds =
      2 * bucket_count * estimator.EstimateCollectiveSeconds(replicated_bytes / bucket_count);
  const double wait_seconds = machine.is_gpu ? std::max(all_reduce_seconds - overlapped_seconds,
                                                        all_reduce_seconds / bucket_count)
                                             : all_reduce_seconds;
  if (!estimator.shard_optimizer) return {wait_seconds, update_seconds};
  double gather_seconds =
      (1 - 1.0 / machine.world_size) * replicated_bytes / machine.collective_bandwidth +
      2 * machine.world_size * machine.latency_seconds;
  // Muon gathers each sharded layer on one rank, and scatters the result.
  if (estimator.config.train.optimizer == OptimizerKind::kMuon && !estimator.freezes_backbone)
    gather_seconds += 2 * sharded_bytes / machine.world_size / machine.link_bandwidth;
  // Every rank still reads all of its gradient for the norm, and zeroes it.
  return {wait_seconds + gather_seconds,
          update_seconds / machine.world_size +
              2 * estimator.EstimateModelStateBytes().gradient_bytes / machine.memory_bandwidth};
}

// The DurationFunction of a simulation in which a segment stands for several real ones.
struct ActionTimer {
  const StageEstimator& estimator;
  const ParallelLayout& layout;
  const StepPartition& partition;
  double segment_scale;      // The number of real segments that a simulated one stands for.
  double last_segment_fill;  // The length of a last segment, as a fraction of an inner one.
  double collective_scale;   // The number of real collectives that a simulated one stands for.
  double trained_fraction;   // Of the real segments in a simulated backward pass.
  std::vector<PassTimes> inner_times, last_times;  // By sample count.

  double operator()(const Action& action) const {
    using enum ActionKind;
    const ModelFootprint& footprint = estimator.footprint;
    const MachineProfile& machine = estimator.machine;
    if (action.kind == kUnshard || action.kind == kReduceScatter) {
      return collective_scale * estimator.EstimateCollectiveSeconds(
                                    action.kind == kUnshard ? footprint.layer_weight_bytes()
                                                            : footprint.layer_gradient_bytes());
    }
    const Cell& cell = action.cell;
    const MicroBatch& micro_batch = partition.micro_batches[cell.micro_batch_index];
    const double layer_fraction = 1.0 * (cell.layer_end - cell.layer_begin) / footprint.layer_count;
    const double state_bytes = layer_fraction * footprint.state_bytes;
    if (IsMessage(action.kind)) {
      return machine.latency_seconds + micro_batch.CountActiveSamples(cell.segment_index - 1) *
                                           state_bytes / machine.link_bandwidth;
    }
    const bool is_last_segment = cell.segment_index + 1 == micro_batch.segment_count();
    const int sample_count = micro_batch.CountActiveSamples(cell.segment_index);
    const PassTimes& times = (is_last_segment ? last_times : inner_times)[sample_count];
    const double scale = segment_scale * (is_last_segment ? last_segment_fill : 1) * layer_fraction;
    if (action.kind == kWeightGradient)
      return scale * trained_fraction * times.weight_gradient_seconds;
    if (action.kind == kInputGradient) {
      return scale * trained_fraction *
             (times.input_gradient_seconds +
              (action.should_defer_weight_gradient ? 0 : times.weight_gradient_seconds));
    }
    const bool saves_inputs = action.is_recomputed || action.kind == kRecomputeNoGrad;
    const double seconds =
        scale * (times.forward_seconds - (saves_inputs ? times.loss_seconds : 0));
    if (!saves_inputs || !layout.should_offload_inputs || !machine.is_gpu) return seconds;
    // A copy overlaps with a forward pass or a longer backward pass, but costs a call each way.
    const double input_bytes = state_bytes + (cell.layer_begin > 0 ? footprint.hidden_bytes : 0);
    return std::max(seconds, segment_scale * sample_count * input_bytes / machine.host_bandwidth) +
           2 * segment_scale * machine.latency_seconds;
  }
};

}  // namespace

double StageEstimator::EstimateCollectiveSeconds(double size_bytes) const {
  const int world_size = machine.world_size;
  return (1 - 1.0 / world_size) * size_bytes / machine.collective_bandwidth +
         machine.latency_seconds * (machine.is_gpu ? std::log2(world_size) : world_size - 1);
}

double StageEstimator::EstimateMinStepSeconds(const ParallelLayout& layout) const {
  const double micro_batch_size = ComputeRankLoad(*this, layout).micro_batch_size;
  const ScheduleOptions options = GetScheduleOptions(layout);
  const PassTimes times =
      cost_model.EstimatePassTimes(std::llround(micro_batch_size), label_fraction,
                                   layout.strip_length, MakeExecutionPolicy(layout));
  const double cell_seconds =
      TrainsEverySegment(*this) ? times.total_seconds() : times.forward_seconds;
  const double busy_seconds = cell_seconds / micro_batch_size * GetMeanComputedSegments(*this) *
                              config.train.batch / machine.world_size;
  // The last rank waits for the pipeline to fill, unless it can start on shorter samples.
  const double pipeline_fill_seconds =
      config.curriculum.mixed || footprint.state_bytes == 0
          ? 0
          : (layout.pipeline_size - 1.0) * segment_count / layout.pipeline_size *
                (times.forward_seconds - times.loss_seconds) / options.cells_per_segment() / 2;
  const auto [wait_seconds, update_seconds] = EstimateStepTail(*this, INFINITY);
  // On one rank the bound is tight, so rounding could raise it above SimulateStepTime().
  constexpr double kRoundingMargin = 1 - 1e-9;
  return kRoundingMargin * (busy_seconds + pipeline_fill_seconds + wait_seconds + update_seconds);
}

StepTime StageEstimator::SimulateStepTime(const ParallelLayout& layout) const {
  const Mesh mesh(machine.world_size, layout.pipeline_size, static_cast<int>(segment_count));
  ScheduleOptions options =
      MakeScheduleOptions(layout, footprint.layer_count, mesh.pipeline_size(), shard_weights);
  // Two reductions keep the simulation small. First, only enough micro-batches to reach the
  // pipeline's steady state are simulated; each further one just adds its busy time.
  const int64_t steady_state_batch_size =
      int64_t{mesh.group_count()} * layout.micro_batch_size *
      std::max(16, 2 * mesh.pipeline_size() / options.cells_per_segment());
  const int64_t batch_size = std::min(config.train.batch, steady_state_batch_size);
  const int64_t max_segment_count =
      footprint.state_bytes > 0 || footprint.has_memory_statistics || label_fraction > 0
          ? segment_count
          : 1;
  // Second, each simulated cell stands for `merge_factor` consecutive segments.
  const int64_t cell_count =
      CeilDivide(batch_size, int64_t{mesh.group_count()} * layout.micro_batch_size) *
      max_segment_count *
      (RunsLayerByLayer(layout) ? footprint.layer_count : options.cells_per_segment());
  const int64_t merge_factor =
      std::clamp<int64_t>(cell_count / kMaxSimulatedCells, 1,
                          std::max<int64_t>(max_segment_count / mesh.pipeline_size(), 1));

  const int64_t min_segment_count = std::min(GetMinSegmentCount(*this), max_segment_count);
  std::vector<int> segment_counts(batch_size);
  double simulated_segments = 0;
  for (int64_t i = 0; i < batch_size; ++i) {
    const auto length =
        max_segment_count -
        static_cast<int64_t>((i + 0.5) * (max_segment_count - min_segment_count + 1) / batch_size);
    simulated_segments += segment_counts[i] = static_cast<int>(CeilDivide(length, merge_factor));
  }
  const double last_segment_fill = 1 - (1 - GetLastSegmentFill(*this)) / merge_factor;
  // The number of real segments that one simulated segment stands for.
  const double scale = batch_size * GetMeanComputedSegments(*this) /
                       (simulated_segments - batch_size * (1 - last_segment_fill));

  const StepPartition partition = PartitionStep(mesh, segment_counts, layout.micro_batch_size)[0];
  const int64_t bptt = GetEffectiveBptt(config, footprint, stage).value_or(0);
  options.bptt_window = static_cast<int>(CeilDivide(bptt, merge_factor));
  options.recompute_interval = 1;
  options.max_live_segments = static_cast<int>(
      CeilDivide(int64_t{layout.max_live_segments} * layout.strip_length, merge_factor));
  for (const MicroBatch& micro_batch : partition.micro_batches)
    options.first_loss_segment_indices.push_back(
        label_fraction > 0 || footprint.has_memory_loss ? 0 : micro_batch.segment_count() - 1);
  ActionTimer timer{.estimator = *this,
                    .layout = layout,
                    .partition = partition,
                    .segment_scale = scale,
                    .last_segment_fill = last_segment_fill,
                    // A wavefront gathers a layer once for all segments.
                    .collective_scale = options.is_wavefront ? 1.0 : 1.0 * merge_factor,
                    // A merged cell can be longer than the BPTT window.
                    .trained_fraction = TrainsEverySegment(*this)
                                            ? 1
                                            : 1.0 * bptt / (options.bptt_window * merge_factor)};
  const ExecutionPolicy policy = MakeExecutionPolicy(layout);
  for (int64_t sample_count = 0;
       sample_count <= std::min<int64_t>(layout.micro_batch_size, batch_size); ++sample_count) {
    timer.inner_times.push_back(
        cost_model.EstimatePassTimes(sample_count, label_fraction, layout.strip_length, policy));
    // The last segment is never part of a longer strip.
    timer.last_times.push_back(
        merge_factor > 1 ? timer.inner_times.back()
                         : cost_model.EstimatePassTimes(sample_count, label_fraction, 1, policy));
  }
  Schedule schedule = BuildTrainingSchedule(partition, options);
  // The group stands for the world, whose other groups post the same collectives.
  if (shard_weights)
    schedule = InsertWeightCollectives(std::span(&schedule, 1), options.is_wavefront);
  const SimulationResult simulation = SimulateSchedule(partition, schedule, timer);

  const double batch_ratio = 1.0 * config.train.batch / batch_size;
  // With sharded weights, every micro-batch also waits for its collectives.
  const double steady_state_seconds =
      shard_weights ? simulation.total_time
                    : std::ranges::max(simulation.rank_usages, {}, &RankUsage::busy_time).busy_time;
  const auto [wait_seconds, update_seconds] = EstimateStepTail(
      *this, RunsLayerByLayer(layout)
                 ? 0
                 : timer.inner_times.back().weight_gradient_seconds / options.cells_per_segment());
  const double seconds = simulation.total_time + (batch_ratio - 1) * steady_state_seconds +
                         wait_seconds + update_seconds;
  // Other groups may have less work than the simulated one, or none.
  double group_segments = 0;
  for (const MicroBatch& micro_batch : partition.micro_batches)
    group_segments += std::reduce(micro_batch.sample_segment_counts.begin(),
                                  micro_batch.sample_segment_counts.end());
  const double busy_seconds = batch_ratio * (1 - simulation.idle_fraction) * simulation.total_time *
                                  partition.rank_count * simulated_segments / group_segments /
                                  machine.world_size +
                              update_seconds;
  return {seconds, std::max(1 - busy_seconds / seconds, 0.0),
          config.train.batch * GetMeanSegmentCount(*this) * config.segment_length()};
}

}  // namespace baton
