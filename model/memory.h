// The interface of every memory: a list of state tensors, and hooks around a segment and a layer.
//
// Hooks are differentiable ATen code in the master type (fp32, or fp64 in tests), with the batch as
// dimension 0. Only those that replace attention, and the fused ones, get activations in the
// compute type. The executor carries the state between segments and ranks, so a memory needs no
// code for activation recomputation, pipelining or checkpoints. A hook may run twice on one input,
// so it must be deterministic and keep nothing between calls.
//
// The calls for one segment, in order:
//
//   MakeInitialState        for the samples that begin in this segment
//   BeforeSegment           -> the rows around the text: [prefix | text | suffix]
//   for each of hooked_layers, if has_layer_hooks:
//     BeforeLayer           -> the layer's input
//     GetContext            -> more rows to attend to
//     at most one of:
//       MixTokens           -> the heads' outputs, in place of attention
//       ComputeAttention    -> the same, from attention's own inputs
//       RetrieveKeyValues   -> one more key and value per row
//     AfterLayer            writes next_state
//   AfterSegment            writes next_state
//
// With has_fused_layer_hooks, two hooks in the compute type replace the per-layer ones:
//
//     ReadLayerState        -> a term to add to the layer's input
//     WriteLayerState       writes next_state
//
// A sample's last segment has no suffix, and skips AfterLayer, WriteLayerState and AfterSegment.
// Every hook but MakeInitialState can use segment() to get token ids, to write the next state, and
// to add a loss or a metric. A model has a list of memories (composition/memory_list.h).
#pragma once

#include <ATen/ATen.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kernels/ops/weight_grad.h"
#include "kernels/runtime/parameters.h"
#include "model/architecture.h"
#include "model/hooks/attention_call.h"
#include "model/hooks/memory_spec.h"
#include "model/hooks/segment_context.h"
#include "model/memory_options.h"

namespace baton {

class MemoryList;

// The embeddings before and after a segment's text: each [batch_size, its MemoryTokenCounts entry,
// hidden_size], or undefined for none.
struct MemoryTokens {
  at::Tensor prefix;
  at::Tensor suffix;
};

// A layer's activations on a full segment.
struct LayerActivations {
  at::Tensor text_input;     // [batch_size, segment_length, hidden_size]
  at::Tensor suffix_output;  // [batch_size, token_counts.suffix, hidden_size]
};

// The base class has no state and its hooks do nothing: it is the memory kind "none".
class Memory {
 public:
  explicit Memory(MemorySpec spec = {}) : spec_(std::move(spec)) {}
  virtual ~Memory() = default;

  const MemorySpec& spec() const { return spec_; }
  // The model calls this once, with the store that holds spec().weights.
  virtual void BindWeights(const ParameterStore& weights) { weights_ = &weights; }

  // Returns the state before a sample's first segment: zeros, unless overridden.
  virtual MemoryState MakeInitialState(int64_t batch_size) const;

  // Returns the embeddings to put around the text.
  virtual MemoryTokens BeforeSegment(const MemoryState& /*state*/, int64_t /*batch_size*/) const {
    return {};
  }
  // Sets `next_state` from `suffix`, [batch_size, token_counts.suffix, hidden_size]: the suffix
  // rows after the final norm.
  virtual void AfterSegment(const at::Tensor& /*suffix*/, const MemoryState& /*state*/,
                            MemoryState& /*next_state*/) const {}

  // Returns a replacement for the layer's input `x`, [batch_size, row_count, hidden_size], or
  // undefined to keep it. A sample's last rows may be padding. An output row must not depend on
  // later rows, nor on earlier ones without MemorySpec::reads_earlier_rows.
  virtual at::Tensor BeforeLayer(int64_t /*layer*/, const at::Tensor& /*x*/,
                                 const MemoryState& /*state*/) const {
    return {};
  }
  // Returns [batch_size, token_counts.context, hidden_size]: layer inputs that are attended to as
  // if they preceded the segment. For a sample with only n earlier tokens, the last n rows are
  // used.
  virtual at::Tensor GetContext(int64_t /*layer*/, const MemoryState& /*state*/) const {
    return {};
  }
  // Replaces attention. Returns the heads' outputs, [batch_size, row_count, head_count,
  // head_dim], for the block's output projection. A row must not depend on later rows. Here and in
  // the next two hooks, `next_state` is segment().next_state.
  virtual at::Tensor MixTokens(int64_t /*layer*/, const TokenMixerInputs& inputs,
                               const MemoryState& /*state*/, MemoryState* /*next_state*/) const {
    return at::zeros_like(inputs.q);
  }
  // Replaces the attention op, with its KV cache and packed rows. Returns the heads' outputs
  // in the shape and type of call.q, or undefined for plain attention.
  virtual at::Tensor ComputeAttention(int64_t /*layer*/, const AttentionCall& /*call*/,
                                      const MemoryState& /*state*/,
                                      MemoryState* /*next_state*/) const {
    return {};
  }
  // Given the rows' keys and values before RoPE, `kv` [batch_size, row_count, 2, kv_head_count,
  // head_dim], returns one more key and value per row in that shape, or undefined for none. A row's
  // pair is attended to by that row and later ones.
  virtual at::Tensor RetrieveKeyValues(int64_t /*layer*/, const at::Tensor& /*kv*/,
                                       const MemoryState& /*state*/,
                                       MemoryState* /*next_state*/) const {
    return {};
  }
  // Sets the tensors of `next_state` whose write_layer is `layer`.
  virtual void AfterLayer(int64_t /*layer*/, const LayerActivations& /*activations*/,
                          const MemoryState& /*state*/, MemoryState& /*next_state*/) const {}

  // The fused hooks get their input from the pass that adds the previous layer's output to the
  // residual, and the read's result is added in the pass of the attention norm. `weight_grad_sink`
  // is that of ApplyLinear().

  // Returns the term to add to the layer's input `x`, compute type [batch_size, row_count,
  // hidden_size]. Rows may be padding, as in BeforeLayer(). It may replace the layer's tensors in
  // `state` by aliases, which WriteLayerState() then receives. The term must be zero for the
  // initial state: the call may be skipped if all samples have that state.
  virtual at::Tensor ReadLayerState(int64_t /*layer*/, const at::Tensor& x, MemoryState& /*state*/,
                                    const WeightGradSink* /*weight_grad_sink*/) const {
    return at::zeros_like(x);
  }
  // Like AfterLayer(), with LayerActivations::suffix_output in the compute type.
  virtual void WriteLayerState(int64_t /*layer*/, const at::Tensor& /*suffix_output*/,
                               const MemoryState& /*state*/, MemoryState& /*next_state*/,
                               const WeightGradSink* /*weight_grad_sink*/) const {}
  // For wavefront/diagonals.h. Returns a memory whose fused hooks for layer 0 run all of `layers`
  // at once, on equal consecutive groups of samples, or null if that is not supported. It requires
  // that every layer has as many state tensors, listed layer by layer.
  virtual std::unique_ptr<Memory> StackLayers(LayerRange /*layers*/) const { return nullptr; }

 protected:
  // `name` must be in spec().weights. Hooks use the result's `master` tensor.
  const Parameter& GetWeight(const std::string& name) const {
    return *weights_->FindParameter(name);
  }
  // Returns the weight matrix `name`, broadcast to [batch_size, rows, columns].
  at::Tensor ExpandToBatch(int64_t batch_size, const std::string& name) const;
  // Returns the index of `layer` among the hooked layers.
  size_t FindHookedIndex(int64_t layer) const;
  // The segment that the current hook was called for.
  const SegmentContext& segment() const;

 private:
  friend class MemoryPass;
  friend MemoryList MakeMemories(const MemoryOptions& options, const Architecture& backbone,
                                 int64_t segment_length);

  MemorySpec spec_;
  const ParameterStore* weights_ = nullptr;
  mutable const SegmentContext* segment_ = nullptr;  // Set for the lifetime of a MemoryPass.
};

using MemoryFactory = std::unique_ptr<Memory> (*)(const MemoryOptions&, const Architecture&);

// The MemoryFactory of a class with the constructor (options, backbone).
template <typename MemoryClass>
std::unique_ptr<Memory> MakeMemoryOf(const MemoryOptions& options, const Architecture& backbone) {
  return std::make_unique<MemoryClass>(options, backbone);
}

// Adds `kind`, which must be new and lower-case, as a value of model.memory.kind, and `keys` to the
// config. A program that links Baton calls this before Main(). Defined in memories/registry.cc.
void RegisterMemory(const std::string& kind, MemoryFactory factory,
                    std::vector<MemoryKey> keys = {});

}  // namespace baton
