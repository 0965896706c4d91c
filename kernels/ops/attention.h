// Scaled dot-product attention over variable-length sequences that are packed without padding.
//
// The causal mask is aligned at the bottom right: a sequence's queries are its last rows. With Q
// queries and K keys, query i attends to keys 0 .. K - Q + i. For Q = 2 and K = 4:
//
//            key 0  1  2  3
//   query 0      x  x  x  .
//   query 1      x  x  x  x
//
// With heads.window = W, a query attends to only the last W of those keys. For W = 2:
//
//            key 0  1  2  3
//   query 0      .  x  x  .
//   query 1      .  .  x  x
//
// LibTorch's is_causal aligns the mask at the top left. That would be silently wrong for a last
// layer that computes only some rows, and for decoding with a KV cache.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/dropout.h"
#include "kernels/runtime/op_types.h"

namespace baton {

// Returns [query_row_count, query_head_count * head_dim]. Scores are scaled by heads.GetScale().
// Dropout applies to the attention probabilities, with one seed per query row.
//   q: compute type [query_row_count, query_head_count * head_dim]
//   kv: compute type [key_row_count, 2 * kv_head_count * head_dim], keys then values in each row
at::Tensor ComputeAttention(const at::Tensor& q, const at::Tensor& kv, const AttentionHeads& heads,
                            const PackedSequences& sequences, const DropoutOptions& dropout);

// Overload for a fused QKV projection, where every row is both a query and a key.
//   qkv: compute type [row_count, (query_head_count + 2 * kv_head_count) * head_dim]
at::Tensor ComputeAttention(const at::Tensor& qkv, const AttentionHeads& heads,
                            const PackedSequences& sequences, const DropoutOptions& dropout);

}  // namespace baton
