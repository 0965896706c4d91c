// Attention with the masks that memories need, expressed in calls of the fused causal and
// non-causal kernels.
#pragma once

#include "kernels/ops/attention.h"
#include "model/packed_batch.h"

namespace baton {

// ComputeAttention() for `queries`, including their text window and memory blocks. A row of `kv` is
// [key, value], or [retrieved key, retrieved value, key, value]. A query attends to the retrieved
// pair of each row whose own pair it attends to.
at::Tensor ComputeMemoryAttention(const at::Tensor& q, const at::Tensor& kv,
                                  const AttentionHeads& heads, const PackedQueries& queries,
                                  const DropoutOptions& dropout);

}  // namespace baton
