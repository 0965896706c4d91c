// The language-model head fused with the cross-entropy loss. It never materializes the logits of
// all rows at once.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/parameters.h"

namespace baton {

// Returns the number of rows whose logits are computed at a time. fp64 is not chunked.
int64_t GetLogitChunkRowCount(int64_t vocab_size, bool is_gpu);

// Returns the sum over rows of -log softmax(x @ lm_head^T)[label], as a scalar of the master type.
//   x: compute type [row_count, hidden_size]
//   lm_head: [vocab_size, hidden_size]
//   labels: int64 [row_count]
//   loss_grad: undefined, or the scalar gradient that the caller will give the result in the
//     backward pass. The op then backpropagates at once, and so computes the logits only once.
at::Tensor ComputeCrossEntropySum(const at::Tensor& x, const Parameter& lm_head,
                                  const at::Tensor& labels, const at::Tensor& loss_grad = {});

// Returns x @ lm_head^T as [row_count, vocab_size] in the master type, for decoding. Not
// differentiable.
at::Tensor ComputeLogits(const at::Tensor& x, const Parameter& lm_head);

}  // namespace baton
