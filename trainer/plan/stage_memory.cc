// StageEstimator's estimates of memory.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "trainer/plan/rank_load.h"

namespace baton {
namespace {

// With offloading: one that is being copied out, one that is prefetched, and one in use.
constexpr double kResidentInputCount = 3;

// The inputs that a rank saves for recomputation, for one sample.
struct SavedInputs {
  double state_count = 0;   // Of all layers.
  double hidden_count = 0;  // Of one layer.
};

SavedInputs CountSavedInputs(const StageEstimator& estimator, const ParallelLayout& layout,
                             const RankLoad& load) {
  const int layer_count = estimator.footprint.layer_count;
  const double state_count = load.recomputed_segment_count / layout.recompute_interval;
  if (estimator.GetScheduleOptions(layout).is_wavefront)
    return {state_count, load.recomputed_segment_count * layer_count};
  if (!layout.should_recompute_layers) return {state_count, 0};
  return {state_count + load.live_segment_count, load.live_segment_count * layer_count};
}

// Returns the device memory of one sample's saved inputs.
double CountSavedInputBytes(const StageEstimator& estimator, const ParallelLayout& layout,
                            const RankLoad& load) {
  const ModelFootprint& footprint = estimator.footprint;
  SavedInputs inputs = CountSavedInputs(estimator, layout, load);
  if (layout.should_offload_inputs && estimator.machine.is_gpu) {
    const bool has_layer_states =
        footprint.is_layerwise && (estimator.RunsLayerByLayer(layout) || inputs.hidden_count > 0);
    inputs = {std::min(inputs.state_count,
                       kResidentInputCount / (has_layer_states ? footprint.state_layer_count : 1)),
              std::min(inputs.hidden_count, kResidentInputCount)};
    // The layer inputs that a segment's recomputation restores stay on the device.
    if (layout.should_recompute && layout.should_recompute_layers) {
      inputs = {std::max<double>(inputs.state_count, layout.recompute_interval),
                1.0 * layout.recompute_interval * footprint.layer_count};
    }
  }
  return inputs.state_count * footprint.state_bytes + inputs.hidden_count * footprint.hidden_bytes;
}

// Returns the memory of one sample's activations, with the inputs and temporaries of its cells.
double CountSampleBytes(const StageEstimator& estimator, const ParallelLayout& layout,
                        const RankLoad& load) {
  const ModelFootprint& footprint = estimator.footprint;
  const bool is_wavefront = estimator.GetScheduleOptions(layout).is_wavefront;
  double bytes =
      CountSavedInputBytes(estimator, layout, load) + footprint.scratch_bytes + load.logit_bytes;
  if (footprint.is_layerwise && estimator.RunsLayerByLayer(layout)) {
    // The scratch has two copies of the state. Cells of one layer replace the state or its gradient
    // layer by layer, and a wavefront holds only its current layer's.
    bytes -= (is_wavefront ? 2 : 1) * (1 - 1 / footprint.state_layer_count) * footprint.state_bytes;
  }
  if (layout.should_recompute_layers && !is_wavefront) {
    // With a label at every token, the last layer saves as much as the others.
    bytes += (footprint.activation_bytes + footprint.max_label_count * footprint.label_bytes) /
             footprint.layer_count;
  } else {
    bytes += load.live_segment_count * load.saved_bytes;
    // The cells of single layers keep their inputs, for the gradient.
    if (estimator.shard_weights)
      bytes += load.live_segment_count * footprint.layer_count * footprint.hidden_bytes;
  }
  // The outputs of one layer, or their gradients, are held for all of the rank's segments until the
  // next layer runs.
  if (is_wavefront)
    bytes += CeilDivide(estimator.segment_count, layout.pipeline_size) * footprint.hidden_bytes;
  // The transport holds sent states and gradients until the step ends.
  if (layout.pipeline_size > 1) bytes += 2 * load.micro_batch_count * footprint.state_bytes;
  if (estimator.RunsLayerByLayer(layout)) return bytes;

  if (layout.schedule == PipelineSchedule::kZeroBubble) {
    bytes +=
        layout.should_recompute
            ? 2 * footprint.deferred_bytes
            : load.live_segment_count * std::max(footprint.deferred_bytes - load.saved_bytes, 0.0);
  }
  // The last cell defers its weight gradients to overlap them with the all-reduce.
  if (estimator.machine.world_size > 1 && GetGradientBucketCount(footprint) > 1)
    bytes += std::max(footprint.deferred_bytes - footprint.activation_bytes, 0.0);
  return bytes;
}

// Returns the memory that a rank's CUDA graphs hold: their pools, and the driver's kernel nodes.
double CountGraphBytes(const StageEstimator& estimator, const ParallelLayout& layout,
                       const RankLoad& load, const CudaGraphLimits& limits) {
  constexpr double kNodeBytesPerLayer = 256e3;
  constexpr double kShapesPerSample = 4;  // For last segments, and with or without a gradient.
  const int cell_count = estimator.GetScheduleOptions(layout).cells_per_segment();
  // The allocator keeps tensors of up to 1 MiB apart from the reserved block, and each layer saves
  // about eight. With mixed lengths, any slot can have held a cell of one sample.
  const double min_hidden_bytes = estimator.footprint.hidden_bytes *
                                  (estimator.config.curriculum.mixed ? 1 : load.micro_batch_size);
  const double small_tensor_bytes =
      min_hidden_bytes > 0x1p21
          ? 0
          : std::min<double>(limits.slot_bytes,
                             8 * 0x1p20 * estimator.footprint.layer_count / cell_count);
  constexpr double kPoolOverheadBytes = 24e6;  // Partly used blocks.
  const double layer_count = std::min<double>(
      limits.max_layer_count, (load.live_segment_count + kShapesPerSample) *
                                  (estimator.config.curriculum.mixed ? load.micro_batch_size : 1) *
                                  layout.strip_length * estimator.footprint.layer_count);
  return load.live_segment_count * cell_count *
             (limits.slot_bytes + small_tensor_bytes + kPoolOverheadBytes) +
         limits.shared_pool_bytes + layer_count * kNodeBytesPerLayer;
}

double GetMuonMatrixBytes(const StageEstimator& estimator) {
  return estimator.config.train.optimizer == OptimizerKind::kMuon
             ? estimator.footprint.muon_matrix_bytes
             : 0;
}

// Returns the temporaries whose size depends only on the weights.
double CountWeightBufferBytes(const StageEstimator& estimator, const ParallelLayout& layout) {
  if (!estimator.shard_weights) {
    // Muon works on about three copies of one batch of the rank's matrices.
    const int shard_count = estimator.shard_optimizer ? estimator.machine.world_size : 1;
    return 3 * std::min(estimator.footprint.muon_batch_bytes,
                        GetMuonMatrixBytes(estimator) / shard_count);
  }
  // As in dist/schedule/weight_collectives.h. Muon's copies of one layer take no more.
  const int lag = estimator.GetScheduleOptions(layout).is_wavefront ? layout.pipeline_size - 1 : 0;
  return 2 * estimator.footprint.layer_weight_bytes() +
         (2 + lag) * estimator.footprint.layer_gradient_bytes();
}

}  // namespace

ModelStateBytes StageEstimator::EstimateModelStateBytes() const {
  // Muon has one state tensor where AdamW has two.
  ModelStateBytes bytes{footprint.weight_bytes, footprint.gradient_bytes,
                        (2 * footprint.gradient_bytes - GetMuonMatrixBytes(*this)) /
                            (shard_optimizer ? machine.world_size : 1)};
  if (!shard_weights) return bytes;
  const double remote_fraction = 1 - 1.0 / machine.world_size;
  // Only the current layer has prepared copies.
  bytes.weight_bytes -= remote_fraction * footprint.shardable_weight_bytes +
                        (1 - 1.0 / footprint.layer_count) * footprint.prepared_weight_bytes;
  bytes.gradient_bytes -= remote_fraction * footprint.shardable_gradient_bytes;
  return bytes;
}

double StageEstimator::EstimatePeakBytes(const ParallelLayout& layout) const {
  const RankLoad load = ComputeRankLoad(*this, layout);
  const ExecutionPolicy policy = MakeExecutionPolicy(layout);
  double step_bytes = load.micro_batch_size * CountSampleBytes(*this, layout, load) +
                      CountWeightBufferBytes(*this, layout) +
                      policy.gather_capacity * footprint.deferred_bytes / footprint.row_count;
  if (!machine.is_gpu) {
    // Autograd's graph nodes are in host memory.
    step_bytes += load.live_segment_count * layout.strip_length * footprint.layer_count * 50e3;
  } else if (policy.cuda_graphs) {
    // The live cells are in the graphs' pools, except for a copy of their output state, and only a
    // warm-up runs outside them.
    const double warm_up_bytes =
        (load.saved_bytes + layout.strip_length * GetWeightGradOperandBytes(footprint)) /
        GetScheduleOptions(layout).cells_per_segment();
    step_bytes +=
        CountGraphBytes(*this, layout, load, *policy.cuda_graphs) +
        load.micro_batch_size *
            (warm_up_bytes + load.live_segment_count * (footprint.state_bytes - load.saved_bytes));
  }
  // Loading and saving happen between steps.
  return machine.base_bytes + EstimateModelStateBytes().total_bytes() +
         std::max(step_bytes, footprint.largest_weight_bytes);
}

double StageEstimator::EstimateResidentBytes(const ParallelLayout& layout) const {
  double bytes = EstimateModelStateBytes().total_bytes();
  if (shard_weights) bytes += 2 * footprint.layer_weight_bytes();
  const std::optional<CudaGraphLimits> limits = MakeExecutionPolicy(layout).cuda_graphs;
  if (limits && machine.is_gpu)
    bytes += CountGraphBytes(*this, layout, ComputeRankLoad(*this, layout), *limits);
  return bytes;
}

double StageEstimator::EstimatePinnedBytes(const ParallelLayout& layout) const {
  if (!layout.should_offload_inputs || !machine.is_gpu) return 0;
  const RankLoad load = ComputeRankLoad(*this, layout);
  // LibTorch's pinned allocator rounds each block up to a power of two.
  const auto get_block_bytes = [&](double sample_bytes) {
    return std::exp2(std::ceil(std::log2(load.micro_batch_size * sample_bytes)));
  };
  const double block_count = footprint.is_layerwise ? footprint.state_layer_count : 1;
  const SavedInputs inputs = CountSavedInputs(*this, layout, load);
  // It caches blocks by size, and mixed lengths also fill the smaller sizes.
  const double size_class_factor = config.curriculum.mixed && load.micro_batch_size > 1 ? 2 : 1;
  return size_class_factor *
         (inputs.state_count * block_count * get_block_bytes(footprint.state_bytes / block_count) +
          inputs.hidden_count * get_block_bytes(footprint.hidden_bytes));
}

int StageEstimator::FindMinMemoryInterval(const ParallelLayout& layout) const {
  if (layout.should_offload_inputs && machine.is_gpu) return 1;
  const RankLoad load = ComputeRankLoad(*this, layout);
  const double live_segment_bytes =
      layout.should_recompute_layers
          ? footprint.layer_count * footprint.hidden_bytes + footprint.state_bytes
          : layout.strip_length * footprint.activation_bytes;
  const double optimal_interval = std::sqrt(load.in_flight_count * load.pending_segment_count *
                                            footprint.state_bytes / live_segment_bytes);
  return static_cast<int>(
      std::clamp(std::floor(optimal_interval), 1.0, load.pending_segment_count));
}

}  // namespace baton
