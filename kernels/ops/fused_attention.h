// Selects the fused kernel for attention on CUDA: cuDNN if there is a plan for the shape, otherwise
// LibTorch's FlashAttention (bf16) or memory-efficient attention (fp32). The selection depends only
// on the device, the shapes and the options, never on grad mode or on earlier calls.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "kernels/cuda/cudnn_attention.h"
#include "kernels/runtime/dropout.h"
#include "kernels/runtime/op_types.h"

namespace baton {

// LibTorch's FlashAttention takes no per-row seeds, and draws its dropout masks from the device's
// default generator. This seeds that generator: the same calls after the same seed draw the same
// masks, whether they run eagerly or in a CUDA graph. It must not be called during a capture.
void SeedAttentionDropout(at::Device device, uint64_t seed);

// The properties of a GPU that determine which fused kernels it runs. The defaults are an H100's.
struct GpuAttentionSupport {
  bool has_fast_bf16 = true;
  // FlashAttention supports dropout for heads wider than kMaxUnrestrictedFlashHeadDim.
  bool has_wide_head_dropout = true;
};

// Returns the defaults for the CPU.
GpuAttentionSupport GetGpuAttentionSupport(at::Device device);

// If no fused GPU kernel supports these settings, returns a message for the user with the reason
// and the remedy. Otherwise returns nullopt.
std::optional<std::string_view> FindAttentionFallbackReason(at::ScalarType type, int64_t head_dim,
                                                            double dropout_probability,
                                                            GpuAttentionSupport support);

// Returns the shape of the cuDNN plan for these inputs, or nullopt if cuDNN is not to run them.
// Batch sizes and lengths are rounded up to buckets, so that a run needs few plans. `q` and `kv`
// are the matrices of ops/attention.h; with a fused QKV projection they are the same matrix.
std::optional<raw::CudnnAttentionShape> SelectCudnnShape(const at::Tensor& q, const at::Tensor& kv,
                                                         const AttentionHeads& heads,
                                                         const PackedSequences& sequences,
                                                         double dropout_probability);

// Returns the plan for `shape`, or null if the build has no cuDNN, `device` is not a GPU of compute
// capability 9.0 or later, deterministic algorithms are required, or cuDNN refuses the shape.
raw::SharedCudnnPlan FindCudnnPlan(at::Device device, const raw::CudnnAttentionShape& shape);

// Runs one of LibTorch's fused kernels if it supports the inputs, and reference::ComputeAttention()
// otherwise. The contract is that of the latter.
at::Tensor ComputeCudaAttention(const AttentionInputs& inputs, const AttentionHeads& heads,
                                const PackedSequences& sequences, const DropoutOptions& dropout,
                                at::Tensor* log_sum_exps);

}  // namespace baton
