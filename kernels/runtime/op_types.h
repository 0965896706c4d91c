// The option and result types that an op (ops/) and its reference implementation (reference/)
// share. parameters.h defines "compute type" and "master type".
#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <cstdint>
#include <optional>

#include "kernels/runtime/dropout.h"
#include "kernels/runtime/parameters.h"

namespace baton {

enum class Activation {
  kGeluTanh,   // GPT-2's tanh approximation of GELU.
  kGelu,       // Exact GELU: x times the standard normal CDF of x.
  kSwiGlu,     // silu(gate) * up, where x concatenates [gate, up]; the output has half the columns.
  kGeGluTanh,  // gelu_tanh(gate) * up, with the layout of kSwiGlu.
};

// Returns true if the input of `activation` concatenates [gate, up].
constexpr bool IsGated(Activation activation) {
  return activation == Activation::kSwiGlu || activation == Activation::kGeGluTanh;
}

// The output of an attention or MLP sublayer, before it is added to the residual.
struct SublayerOutput {
  at::Tensor value;  // Compute type [row_count, hidden_size]; undefined if there is nothing to add.
  const Parameter* bias = nullptr;  // Optional [hidden_size]; added to `value` before dropout.
  DropoutOptions dropout;
};

struct NormOptions {
  const Parameter* weight = nullptr;  // [hidden_size]; null disables the normalization.
  const Parameter* bias = nullptr;    // Optional [hidden_size].
  bool is_rms_norm = false;           // RMSNorm if true, LayerNorm if false.
  double epsilon = 1e-5;
  // The norm multiplies by weight_offset + weight. Gemma's offset is 1. It is not folded into the
  // stored weight, because that would change the weight decay.
  double weight_offset = 0;
};

// QK-norm: RMSNorm over each head of the queries and keys. It is disabled if both weights are null.
struct QkNormOptions {
  // The first query_head_count heads of a row are queries, and the other rotated heads are keys.
  int64_t query_head_count = 0;
  // RMSNorms with weights [head_dim] and no bias. A norm that applies to no head is ignored.
  NormOptions query_norm, key_norm;

  bool IsEnabled() const { return query_norm.weight != nullptr || key_norm.weight != nullptr; }
};

// Both tensors are [row_count, hidden_size].
struct AddNormResult {
  at::Tensor residual;  // The updated residual, in the master type.
  at::Tensor normed;    // The norm's output; undefined if NormOptions::weight is null.
};

struct AttentionHeads {
  int64_t query_head_count = 0;
  // Divides query_head_count. Consecutive query heads share a KV head (grouped-query attention).
  int64_t kv_head_count = 0;
  int64_t head_dim = 0;
  // Sliding window: a query attends to at most this many keys, ending with its own. It must be
  // positive, and is ignored unless PackedSequences::is_causal.
  std::optional<int64_t> window;
  std::optional<double> scale;  // Multiplies the scores. It must be positive.

  double GetScale() const { return scale.value_or(1 / std::sqrt(head_dim)); }
};

// The boundaries of sequences that are concatenated without padding (FlashAttention's cu_seqlens).
// Sequence i has query rows [query_offsets[i], query_offsets[i + 1]), and likewise for keys. A
// sequence may have no queries.
struct PackedSequences {
  at::Tensor query_offsets;     // int32 [sequence_count + 1], from 0, on the op's device.
  at::Tensor key_offsets;       // Same type, shape and device.
  int64_t max_query_count = 0;  // Upper bound on the queries of one sequence.
  int64_t max_key_count = 0;    // Upper bound on the keys of one sequence.
  bool is_causal = true;        // If false, a query attends to all keys of its sequence.
  // True if every sequence has max_key_count keys and as many queries, and later calls will repeat
  // this length. That amortizes building a cuDNN plan for exactly this length.
  bool is_uniform = false;
  // True if no backward pass follows or recomputes the call, so cuDNN needs no plan for one.
  bool is_inference_only = false;
};

// Returns heads.window, or nullopt if it cannot mask any key of `sequences`.
inline std::optional<int64_t> GetEffectiveWindow(const AttentionHeads& heads,
                                                 const PackedSequences& sequences) {
  const bool can_mask =
      sequences.is_causal && heads.window && *heads.window < sequences.max_key_count;
  return can_mask ? heads.window : std::nullopt;
}

// The inputs of attention, with the heads as a separate dimension.
struct AttentionInputs {
  at::Tensor q;  // [query_row_count, query_head_count, head_dim]
  at::Tensor k;  // [key_row_count, kv_head_count, head_dim]
  at::Tensor v;  // [key_row_count, kv_head_count, head_dim]
};

struct AdamWOptions {
  double learning_rate = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  int64_t step_count = 1;  // Updates so far, including this one; for the bias correction.
};

}  // namespace baton
