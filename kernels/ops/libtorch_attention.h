// Adapts LibTorch's fused CUDA attention kernels to the contract of reference/attention.h. Heads of
// a width that a kernel does not take are padded with zeros.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "kernels/runtime/dropout.h"
#include "kernels/runtime/op_types.h"

namespace baton {

inline constexpr int64_t kMaxFlashHeadDim = 256;
// For wider heads, FlashAttention's backward pass needs more shared memory than compute
// capabilities 8.6, 8.9 and 12 have. There LibTorch supports only widths above 224, without
// dropout.
inline constexpr int64_t kMaxUnrestrictedFlashHeadDim = 192;

// For bf16 inputs with at least one query row.
at::Tensor RunFlashAttention(const AttentionInputs& inputs, const AttentionHeads& heads,
                             const PackedSequences& sequences, const DropoutOptions& dropout,
                             at::Tensor* log_sum_exps);

// Memory-efficient attention, for fp32 inputs with at least one query row.
at::Tensor RunEfficientAttention(const AttentionInputs& inputs, const AttentionHeads& heads,
                                 const PackedSequences& sequences, at::Tensor* log_sum_exps);

}  // namespace baton
