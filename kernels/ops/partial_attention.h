// Attention over some of a query's keys, in a form that can be merged with that over the others.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/ops/attention.h"

namespace baton {

struct AttentionOutput {
  at::Tensor out;  // As returned by ComputeAttention().
  // Master type [query_row_count, query_head_count]: the log-sum-exp of each query's scaled scores,
  // which dropout does not affect.
  at::Tensor log_sum_exps;
};

// The arguments are those of ComputeAttention(). Both results are differentiable. The gradient of
// log_sum_exps costs a second attention call. Defined in attention.cc.
AttentionOutput ComputeAttentionWithLogSumExps(const at::Tensor& q, const at::Tensor& kv,
                                               const AttentionHeads& heads,
                                               const PackedSequences& sequences,
                                               const DropoutOptions& dropout);

}  // namespace baton
