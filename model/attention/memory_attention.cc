#include "model/attention/memory_attention.h"

#include <ATen/ATen.h>

#include <algorithm>

namespace baton {
namespace {

// Attention where each row of `kv` holds a retrieved (r) and an own (k) key-value pair, and query i
// attends to both pairs of the rows up to i. Interleaving the pairs and duplicating the queries
// makes that an ordinary causal mask:
//
//   keys      r0  k0  r1  k1  r2  k2
//   queries   q0  q0  q1  q1  q2  q2
//   returned      ^       ^       ^
at::Tensor ComputeAttentionWithRetrieval(const at::Tensor& q, const at::Tensor& kv,
                                         AttentionHeads heads, const PackedSequences& sequences,
                                         DropoutOptions dropout) {
  const auto duplicate_rows = [](const at::Tensor& x) {
    return at::stack({x, x}, 1).flatten(0, 1);
  };
  dropout.row_seeds = duplicate_rows(dropout.row_seeds);
  if (heads.window) *heads.window *= 2;
  PackedSequences doubled = sequences;
  doubled.query_offsets = sequences.query_offsets * 2;
  doubled.key_offsets = sequences.key_offsets * 2;
  doubled.max_query_count *= 2;
  doubled.max_key_count *= 2;
  return ComputeAttention(duplicate_rows(q), kv.view({-1, kv.size(1) / 2}), heads, doubled, dropout)
      .slice(0, 1, std::nullopt, 2);
}

}  // namespace

at::Tensor ComputeMemoryAttention(const at::Tensor& q, const at::Tensor& kv,
                                  const AttentionHeads& heads, const PackedQueries& queries,
                                  const DropoutOptions& dropout) {
  const bool has_retrieved_kv = kv.size(1) > 2 * heads.kv_head_count * heads.head_dim;
  if (has_retrieved_kv) {
    return ComputeAttentionWithRetrieval(q, kv, heads, queries.sequences, dropout);
  }
  AttentionHeads text_heads = heads;
  if (queries.text_window > 0)
    text_heads.window = std::min(queries.text_window, heads.window.value_or(queries.text_window));
  at::Tensor output = ComputeAttention(q, kv, text_heads, queries.sequences, dropout);
  const at::Tensor& query_indices = queries.memory_query_indices;
  if (!query_indices.defined()) return output;
  // An arbitrary mask would rule out the fused attention kernels, so a second call overwrites the
  // few memory rows.
  const MemoryBlockKeys& keys = heads.window && queries.windowed_keys.indices.defined()
                                    ? queries.windowed_keys
                                    : queries.memory_keys;
  DropoutOptions block_dropout = dropout;
  block_dropout.row_seeds = dropout.row_seeds.index_select(0, query_indices);
  return output.index_copy(
      0, query_indices,
      ComputeAttention(q.index_select(0, query_indices), kv.index_select(0, keys.indices), heads,
                       keys.sequences, block_dropout));
}

}  // namespace baton
