// The gated delta rule (Yang et al., 2024) in its chunked form. For each head and row t in turn:
//
//   S = exp(log_decay_t) S
//   S = S + beta_t k_t (v_t - S^T k_t)^T
//   output_t = S^T q_t
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton {

// All are in the master type, and may have any strides. With grouped queries, consecutive query
// heads share a key head and its state. The rule is stable if |k| <= 1 and 0 <= beta <= 2.
struct DeltaRuleInputs {
  at::Tensor q;          // [batch_size, row_count, head_count, key_dim]
  at::Tensor k;          // [batch_size, row_count, kv_head_count, key_dim]
  at::Tensor v;          // [batch_size, row_count, kv_head_count, value_dim]
  at::Tensor beta;       // [batch_size, row_count, kv_head_count]
  at::Tensor log_decay;  // [batch_size, row_count, kv_head_count]; finite and at most 0.
  at::Tensor state;      // [batch_size, kv_head_count, key_dim, value_dim]: S before the first row.
};

struct DeltaRuleResult {
  at::Tensor output;  // [batch_size, row_count, head_count, value_dim]
  at::Tensor state;   // S after the last row.
};

// Returns the number of rows in a chunk, which is a multiple of 4.
int64_t ChooseDeltaRuleChunkSize(int64_t row_count, int64_t key_dim);

// Requires row_count > 0. Differentiable once, with respect to all inputs.
DeltaRuleResult ApplyDeltaRule(const DeltaRuleInputs& inputs);

}  // namespace baton
