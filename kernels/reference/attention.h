// The reference implementation of ops/attention.h, in differentiable ATen operations.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/dropout.h"
#include "kernels/runtime/op_types.h"

namespace baton::reference {

// Returns the attention output, with the shape of inputs.q, for any type and device. It pads all
// sequences to the maximum length and materializes the whole score matrix. Its dropout masks equal
// those of the CPU kernel. If `log_sum_exps` is not null, it receives
// AttentionOutput::log_sum_exps (ops/partial_attention.h), without a gradient.
at::Tensor ComputeAttention(const AttentionInputs& inputs, const AttentionHeads& heads,
                            const PackedSequences& sequences, const DropoutOptions& dropout,
                            at::Tensor* log_sum_exps = nullptr);

// Repeats each KV head for the query heads that share it, so that k and v have as many heads as q.
AttentionInputs RepeatKvHeads(const AttentionInputs& inputs);

}  // namespace baton::reference
