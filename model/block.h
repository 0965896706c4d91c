// The transformer block of every backbone. An Architecture selects its norm and norm placement,
// position encoding, attention window, MLP, KV head count and residual form.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/ops/add_norm.h"
#include "kernels/ops/linear.h"
#include "model/architecture.h"
#include "model/hooks/attention_call.h"
#include "model/memory_options.h"
#include "model/packed_batch.h"
#include "model/tuning/linear_layer.h"
#include "model/tuning/mlp_layer.h"
#include "model/weight_spec.h"

namespace baton {

// The hidden states between two blocks. The last sublayer's output is kept separate, so that its
// bias, dropout and residual addition fuse with the next norm.
struct ResidualState {
  at::Tensor residual;  // [row_count, hidden_size], master type.
  SublayerOutput pending;

  // Returns residual + dropout(pending.value + pending.bias), in the master type.
  at::Tensor AddPendingOutput() const;
};

// Observes a layer's attention inputs after RoPE, in the layout of ComputeAttention().
using AttentionProbe =
    std::function<void(int64_t layer, const at::Tensor& q, const at::Tensor& kv)>;

// The options of one forward pass.
struct ForwardOptions {
  double dropout_probability = 0;
  double memory_dropout_probability = 0;  // For the suffix that Memory::AfterSegment() receives.
  // If set, the backward pass hands the weight-gradient GEMMs to this sink instead of running them.
  const WeightGradSink* deferred_weight_gradients = nullptr;
  // In decoding: each layer's keys and values, which the forward pass extends.
  std::vector<at::Tensor>* kv_cache = nullptr;
  bool owns_state = false;  // The caller permits overwriting the incoming memory state.
  const AttentionProbe* attention_probe = nullptr;
};

// How memories change a layer's attention. At most one of the functions is set; each is bound to
// the hook of Memory that has its name.
struct AttentionHooks {
  at::Tensor context;  // The layer inputs that PackedBatch::context_indices selects, or undefined.
  std::function<at::Tensor(const TokenMixerInputs&)> mix_tokens;
  std::function<at::Tensor(const AttentionCall&)> compute_attention;
  std::function<at::Tensor(const at::Tensor& kv)> retrieve;
};

// Appends `name`.weight and, for LayerNorm, `name`.bias to `specs`.
void DeclareNormWeights(const Architecture& architecture, const std::string& name,
                        std::vector<WeightSpec>& specs);
// Looks up what DeclareNormWeights() declared. The result's weight is null if nothing was.
NormOptions FindNormWeights(const Architecture& architecture, const std::string& name,
                            const ParameterStore& weights);

// Returns the initial standard deviation of embeddings and projections: GPT-2's 0.02 at a
// hidden_size of 768, and proportional to 1 / sqrt(hidden_size).
double GetInitStddev(const Architecture& architecture);

// Applies dropout alone to `x`, [row_count, width] in the master type.
at::Tensor ApplyRowDropout(const at::Tensor& x, const DropoutOptions& dropout);

class Block {
 public:
  // Appends the layer's weights, whose names start with "layers.<layer>.", to `specs`.
  static void DeclareWeights(const Architecture& architecture, int64_t layer,
                             std::vector<WeightSpec>& specs);

  // `weights` must outlive the block. `rotary_table` is undefined with learned position embeddings.
  Block(const Architecture& architecture, const TuningOptions& tuning, int64_t layer,
        const ParameterStore& weights, at::Tensor rotary_table);

  // Returns true if both blocks have the same window and share their rotary table.
  bool CanStackWith(const Block& other) const;
  // Returns a block that runs G consecutive layers at once, on G equal consecutive groups of
  // samples and rows. Its weights are views of those of `blocks`. Its Forward() returns all rows,
  // even for the last layer, and supports no gradients, dropout, KV cache, attention probe or fp8.
  // All of `blocks` must satisfy CanStackWith().
  static Block Stack(std::span<const Block> blocks);

  // Runs attention and the MLP. The last layer returns only batch.output_row_indices.
  ResidualState Forward(const ResidualState& input, const AttentionHooks& hooks,
                        const PackedBatch& batch, const ForwardOptions& options) const;

 private:
  // Applies QK-norm and RoPE to the query heads and then the key heads with which each row of `x`
  // begins. It is the identity with learned positions.
  at::Tensor RotateHeads(const at::Tensor& x, const at::Tensor& positions, int64_t query_head_count,
                         int64_t key_head_count) const;
  // Sets call.kv and its unrotated parts, and updates the KV cache. A row of call.kv is [key,
  // value], or [retrieved key, retrieved value, key, value].
  void ComputeKeysAndValues(const at::Tensor& x, const AttentionHooks& hooks,
                            const PackedBatch& batch, const ForwardOptions& options,
                            AttentionCall& call) const;
  // Like ForwardAttention(), with hooks.mix_tokens in place of attention.
  at::Tensor ForwardTokenMixer(const at::Tensor& x, const AttentionHooks& hooks,
                               const PackedBatch& batch, const ForwardOptions& options) const;
  // Returns the heads' outputs at the layer's queries, before the output projection.
  at::Tensor ForwardAttention(const at::Tensor& x, const AttentionHooks& hooks,
                              const PackedBatch& batch, const ForwardOptions& options,
                              const DropoutOptions& dropout) const;

  int64_t layer_;
  bool is_last_layer_;
  bool has_parallel_residual_;
  NormPlacement norm_placement_;
  AttentionHeads heads_;
  at::Tensor rotary_table_;
  NormOptions attention_norm_, mlp_norm_;
  // The weight of each is null if the architecture lacks the norm.
  NormOptions query_norm_, key_norm_, attention_output_norm_, mlp_output_norm_;
  LinearLayer qkv_, q_, kv_, attention_out_;  // q_ and kv_ are views of qkv_.
  MlpLayer mlp_;
  // Owns what the norms' pointers refer to in the result of Stack(); otherwise empty.
  std::vector<std::shared_ptr<const Parameter>> stacked_parameters_;
};

}  // namespace baton
