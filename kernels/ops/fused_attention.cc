#include "kernels/ops/fused_attention.h"

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <optional>

#ifdef BATON_CUDA
#include <ATen/cuda/CUDAContextLight.h>
#endif

#include "kernels/ops/libtorch_attention.h"
#include "kernels/reference/attention.h"
#include "kernels/runtime/platform.h"

namespace baton {
namespace {

// Rounds `length` up to 128, 256, 384, 512, 768, 1024, 1536, ...: two buckets per power of two, in
// multiples of cuDNN's tile size.
int64_t RoundUpToLengthBucket(int64_t length) {
  const int64_t step = std::max<int64_t>(128, std::bit_ceil<uint64_t>(length) / 4);
  return (length + step - 1) / step * step;
}

// Returns a power of two. Small batches of short sequences share a bucket, because their padding
// costs little workspace.
int64_t RoundUpToBatchBucket(int64_t sequence_count, int64_t key_count) {
  constexpr int64_t kMinPaddedRowCount = 4096;
  return std::bit_ceil<uint64_t>(std::max(sequence_count, kMinPaddedRowCount / key_count));
}

}  // namespace

void SeedAttentionDropout(at::Device device, uint64_t seed) {
  if (!device.is_cuda()) return;
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(seed);
}

GpuAttentionSupport GetGpuAttentionSupport([[maybe_unused]] at::Device device) {
#ifdef BATON_CUDA
  if (device.is_cuda()) {
    const auto& properties = *at::cuda::getDeviceProperties(device.index());
    const bool has_small_shared_memory =
        (properties.major == 8 && properties.minor >= 6) || properties.major == 12;
    return {.has_fast_bf16 = HasFastBf16(device),
            .has_wide_head_dropout = !has_small_shared_memory};
  }
#endif
  return {};
}

std::optional<std::string_view> FindAttentionFallbackReason(at::ScalarType type, int64_t head_dim,
                                                            double dropout_probability,
                                                            GpuAttentionSupport support) {
  if (type == at::kBFloat16) {
    if (!support.has_fast_bf16) return "bf16 needs compute capability 8.0; set precision=fp32";
    if (head_dim > kMaxFlashHeadDim) return "bf16 needs a head width of at most 256";
    if (head_dim > kMaxUnrestrictedFlashHeadDim && dropout_probability > 0 &&
        !support.has_wide_head_dropout) {
      return "on compute capabilities 8.6 to 8.9 and 12, bf16 with dropout needs a head width of "
             "at most 192; set model.dropout=0";
    }
    return std::nullopt;
  }
  if (type != at::kFloat) return "fp64 has no fused kernel; set precision=bf16 or fp32";
  // On packed sequences, the forward and backward passes of memory-efficient attention would draw
  // different dropout masks: both advance the generator by the key count for each head, but only
  // the backward pass receives that count.
  if (dropout_probability > 0) {
    return "fp32 has no fused dropout; set precision=bf16 or model.dropout=0";
  }
  return std::nullopt;
}

std::optional<raw::CudnnAttentionShape> SelectCudnnShape(const at::Tensor& q, const at::Tensor& kv,
                                                         const AttentionHeads& heads,
                                                         const PackedSequences& sequences,
                                                         double dropout_probability) {
  // cuDNN takes heads of up to 256 on Hopper. Where it refuses a shape, FlashAttention must run it.
  if (q.scalar_type() != at::kBFloat16 || heads.head_dim % 8 != 0 ||
      FindAttentionFallbackReason(at::kBFloat16, heads.head_dim, dropout_probability,
                                  GetGpuAttentionSupport(q.device()))) {
    return std::nullopt;
  }
  // Decoding has one query per sequence, and would pass through every length bucket.
  if (q.size(0) == 0 || sequences.max_query_count <= 1) return std::nullopt;
  // No sequence has more queries than keys, so equal totals imply equal counts in each sequence.
  const bool is_square = q.size(0) == kv.size(0);
  using enum raw::CausalAlignment;
  const raw::CausalAlignment alignment = !sequences.is_causal ? kNone
                                         : is_square          ? kTopLeft
                                                              : kBottomRight;
  // cuDNN does not support this combination.
  if (alignment == kBottomRight && dropout_probability > 0) return std::nullopt;
  const std::optional<int64_t> window = GetEffectiveWindow(heads, sequences);
  // With kBottomRight and a window, some keys have no query, and cuDNN is not documented to write
  // their gradients.
  if (alignment == kBottomRight && window) return std::nullopt;

  raw::CudnnAttentionShape shape = {.batch_size = sequences.query_offsets.size(0) - 1,
                                    .query_count = sequences.max_key_count,
                                    .key_count = sequences.max_key_count,
                                    .query_head_count = heads.query_head_count,
                                    .kv_head_count = heads.kv_head_count,
                                    .head_dim = heads.head_dim,
                                    .q_row_stride = q.size(1),
                                    .kv_row_stride = kv.size(1),
                                    .causal_alignment = alignment,
                                    .window = window.value_or(0),
                                    .scale = static_cast<float>(heads.GetScale()),
                                    .dropout_probability = static_cast<float>(dropout_probability),
                                    .has_backward_pass = !sequences.is_inference_only};
  // A dense batch cannot be padded, so only a few batch sizes get a dense plan.
  shape.is_ragged = !sequences.is_uniform || !std::has_single_bit<uint64_t>(shape.batch_size) ||
                    !is_square || q.size(0) != shape.batch_size * shape.key_count;
  if (shape.is_ragged) {
    // A short job, such as one question, would spend longer on its plans than they save.
    constexpr int64_t kMinInferenceRowCount = 4096;
    if (sequences.is_inference_only && kv.size(0) < kMinInferenceRowCount) return std::nullopt;
    shape.key_count = RoundUpToLengthBucket(sequences.max_key_count);
    shape.query_count = std::min(RoundUpToLengthBucket(sequences.max_query_count), shape.key_count);
    shape.batch_size = RoundUpToBatchBucket(shape.batch_size, shape.key_count);
  }
  return shape;
}

raw::SharedCudnnPlan FindCudnnPlan(at::Device device,
                                   [[maybe_unused]] const raw::CudnnAttentionShape& shape) {
  // Before Hopper, cuDNN is no faster than FlashAttention. Its backward pass is nondeterministic.
  if (GetComputeCapabilityMajor(device) < 9 || at::globalContext().deterministicAlgorithms()) {
    return nullptr;
  }
#ifdef BATON_CUDNN
  const c10::DeviceGuard guard(device);
  return raw::FindCudnnAttentionPlan(shape);
#else
  return nullptr;
#endif
}

at::Tensor ComputeCudaAttention(const AttentionInputs& inputs, const AttentionHeads& heads,
                                const PackedSequences& sequences, const DropoutOptions& dropout,
                                at::Tensor* log_sum_exps) {
  const at::Tensor& q = inputs.q;
  if (q.size(0) == 0 || FindAttentionFallbackReason(q.scalar_type(), q.size(2), dropout.probability,
                                                    GetGpuAttentionSupport(q.device()))) {
    return reference::ComputeAttention(inputs, heads, sequences, dropout, log_sum_exps);
  }
  if (q.scalar_type() == at::kFloat) {
    return RunEfficientAttention(inputs, heads, sequences, log_sum_exps);
  }
  return RunFlashAttention(inputs, heads, sequences, dropout, log_sum_exps);
}

}  // namespace baton
