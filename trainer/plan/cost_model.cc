#include "trainer/plan/cost_model.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace baton {

bool ShouldUseCudaGraphs(const Config& config, const ModelFootprint& footprint, bool is_gpu,
                         int64_t sample_count) {
  // A larger cell's kernels take longer than their launches, and its many shapes cost captures.
  constexpr int64_t kMaxAutoRowCount = 10'000;
  // Captured fp8 steps are not verified on a GPU: docs/results/tested-hardware.md.
  return footprint.is_capturable &&
         config.cuda_graphs.value_or(is_gpu && !footprint.is_fp8 &&
                                     sample_count * footprint.row_count <= kMaxAutoRowCount);
}

ComputeCostModel::ComputeCostModel(const Config& config, const ModelFootprint& footprint,
                                   const MachineProfile& machine)
    : footprint_(footprint),
      machine_(machine),
      // The norm reads the gradient, and AdamW reads and writes four buffers of that size: nine
      // passes, which on a CPU miss the cache.
      update_seconds_(
          9 * footprint.gradient_bytes /
              (machine.is_gpu ? machine.memory_bandwidth : machine.memory_bandwidth / 3) +
          (config.train.optimizer == OptimizerKind::kMuon
               ? footprint.muon_flops / machine.gemm_flops_per_second
               : 0)) {}

PassTimes ComputeCostModel::EstimateFromProfile(int64_t sample_count, double label_fraction,
                                                int strip_length,
                                                const ExecutionPolicy& policy) const {
  const double label_count = label_fraction * footprint_.max_label_count;
  // ARMT's fused read and write add about half a layer's kernels.
  const double hook_factor = footprint_.is_layerwise && footprint_.has_recurrent_gradient ? 1.6 : 1;
  const double effective_layer_count =
      footprint_.layer_count * std::lerp(1.0, footprint_.has_unfused_hooks ? 4.3 : hook_factor,
                                         footprint_.hooked_layer_fraction);
  // The passes below access `bytes` seven times.
  const double bytes = footprint_.activation_bytes +
                       (footprint_.has_unfused_hooks ? 1.7 : 0) * footprint_.hook_bytes +
                       label_count * footprint_.label_bytes;
  const double stream_concurrency = strip_length > 1 && machine_.is_gpu ? 4 : 1;
  const double launch_seconds =
      policy.cuda_graphs ? 0 : effective_layer_count * machine_.launch_seconds;
  // fp8 doubles the tensor cores' rate, and the casts of the operands take back part of that.
  const double block_flops_per_second =
      machine_.gemm_flops_per_second * (footprint_.is_fp8 && machine_.is_gpu ? 1.3 : 1);
  // `access_count` is how often the pass reads or writes `bytes`. `overhead_fraction` is its part
  // of the fixed costs of all three passes. The slower of the host and the device sets the time.
  const auto estimate_pass_seconds = [&](double flops, double access_count,
                                         double overhead_fraction, double extra_seconds) {
    const double overhead_seconds =
        effective_layer_count * machine_.layer_seconds / stream_concurrency +
        6 * footprint_.block_weight_bytes / machine_.memory_bandwidth;
    const double sample_seconds =
        flops / block_flops_per_second + access_count * bytes / machine_.memory_bandwidth;
    return std::max(
        overhead_fraction * launch_seconds,
        overhead_fraction * overhead_seconds + sample_count * sample_seconds + extra_seconds);
  };

  // The head runs both its passes within the cell's forward pass. The logits are written, and read
  // for the loss and for their gradient, which each GEMM of the backward pass reads.
  const bool trains_backbone =
      footprint_.weight_gradient_flops > 0 && !policy.omits_backbone_gradient;
  const double backward_gemm_count = trains_backbone ? 2 : 1;
  const double head_bytes =
      3 * footprint_.logit_bytes + (1 + backward_gemm_count) * footprint_.logit_gradient_bytes;
  const double head_seconds =
      sample_count * label_count *
      ((1 + backward_gemm_count) * footprint_.logit_flops / machine_.gemm_flops_per_second +
       head_bytes / machine_.memory_bandwidth);

  const double flops = footprint_.forward_flops + label_count * footprint_.label_flops;
  const double forward_seconds = estimate_pass_seconds(flops, 2.5, 0.35, head_seconds);
  return {forward_seconds, estimate_pass_seconds(1.15 * flops, 4.5, 0.45, 0),
          trains_backbone
              ? estimate_pass_seconds(
                    footprint_.weight_gradient_flops * flops / footprint_.forward_flops, 0, 0.2, 0)
              : 0,
          forward_seconds - estimate_pass_seconds(flops, 2.5, 0.35, 0)};
}

PassTimes ComputeCostModel::EstimatePassTimes(int64_t sample_count, double label_fraction,
                                              int strip_length,
                                              const ExecutionPolicy& policy) const {
  const PassTimes times = EstimateFromProfile(sample_count, label_fraction, strip_length, policy);
  if (correction_factors_.empty()) return times;
  auto above = correction_factors_.lower_bound(sample_count);
  const auto below = above == correction_factors_.begin() ? above : std::prev(above);
  if (above == correction_factors_.end()) above = below;
  const double weight =
      above == below ? 0 : 1.0 * (sample_count - below->first) / (above->first - below->first);
  const double forward_factor = std::lerp(below->second.forward, above->second.forward, weight);
  const double backward_factor = std::lerp(below->second.backward, above->second.backward, weight);
  return {times.forward_seconds * forward_factor, times.input_gradient_seconds * backward_factor,
          times.weight_gradient_seconds * backward_factor, times.loss_seconds * forward_factor};
}

void ComputeCostModel::AddMeasurement(int64_t sample_count, double label_fraction,
                                      const ExecutionPolicy& policy, double forward_seconds,
                                      double backward_seconds) {
  const PassTimes times =
      EstimateFromProfile(sample_count, label_fraction, /*strip_length=*/1, policy);
  correction_factors_[sample_count] = {
      forward_seconds / times.forward_seconds,
      backward_seconds / (times.total_seconds() - times.forward_seconds)};
}

}  // namespace baton
