// The arguments of the hooks that replace a layer's attention.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

#include "kernels/runtime/dropout.h"
#include "kernels/runtime/op_types.h"

namespace baton {

struct PackedQueries;

// For Memory::MixTokens(). All are in the compute type, and have had no QK-norm or RoPE.
struct TokenMixerInputs {
  at::Tensor x;  // [batch_size, row_count, hidden_size]: the output of the attention norm.
  at::Tensor q;  // [batch_size, row_count, head_count, head_dim]: the block's projections of x.
  at::Tensor k;  // [batch_size, row_count, kv_head_count, head_dim]
  at::Tensor v;  // [batch_size, row_count, kv_head_count, head_dim]
};

// For Memory::ComputeAttention(). Tensors are in the compute type, with the packed rows of
// packed_batch.h. Without the hook, a layer computes ComputeMemoryAttention(q, kv, heads, queries,
// dropout).
struct AttentionCall {
  at::Tensor q;   // [query count, head_count * head_dim]. The last layer has only its output rows.
  at::Tensor kv;  // The keys and values of the cached, context and packed rows, grouped by sample.
  const AttentionHeads& heads;
  const PackedQueries& queries;
  const DropoutOptions& dropout;

  // Before QK-norm and RoPE: `q`, the keys and values of the packed rows, and those of the rows
  // PackedBatch::context_indices (undefined if there are none).
  at::Tensor unrotated_q, unrotated_kv, unrotated_context_kv;
  // Applies the layer's QK-norm and RoPE to the query heads and then the key heads with which each
  // row of `x` begins. It is the identity with learned positions.
  std::function<at::Tensor(const at::Tensor& x, const at::Tensor& positions,
                           int64_t query_head_count, int64_t key_head_count)>
      rotate_heads;
};

}  // namespace baton
