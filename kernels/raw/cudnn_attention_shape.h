// The key of a cuDNN attention plan. ops/fused_attention.h selects it.
#pragma once

#include <compare>
#include <cstdint>

namespace baton::raw {

enum class CausalAlignment { kNone, kTopLeft, kBottomRight };

// Everything that a plan depends on. The matrices are bf16.
struct CudnnAttentionShape {
  // If true, the next three are upper bounds, and the actual lengths are read from device memory.
  // If false, they are exact, and all sequences have the same length.
  bool is_ragged;
  int64_t batch_size, query_count, key_count;
  int64_t query_head_count, kv_head_count, head_dim;
  int64_t q_row_stride, kv_row_stride;  // In elements. The gradients have the same strides.
  CausalAlignment causal_alignment;
  int64_t window;  // As in AttentionForwardArgs.
  float scale;
  float dropout_probability;
  bool has_backward_pass;

  int64_t CountLogSumExps() const { return batch_size * query_head_count * query_count; }

  auto operator<=>(const CudnnAttentionShape&) const = default;
};

}  // namespace baton::raw
