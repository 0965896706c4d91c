// A model's FLOPs and memory needs, computed from its spec without allocating it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trainer/config/enums.h"

namespace baton {

struct ModelSpec;

struct ModelFootprint {
  int layer_count = 1;
  int64_t row_count = 1;  // Of one sample in a segment: text tokens plus memory tokens.

  // For one sample in one inner segment (neither its first nor its last).
  double forward_flops = 0;
  double weight_gradient_flops = 0;
  double activation_bytes = 0;  // Saved for the backward pass.
  double hook_bytes = 0;        // The part of `activation_bytes` that the memory's hooks save.
  double deferred_bytes = 0;    // Held while the weight gradients are deferred.
  double scratch_bytes = 0;     // Temporaries at the peak of a pass.
  double hidden_bytes = 0;      // One layer's input.
  double state_bytes = 0;       // The memory state.
  double kv_cache_bytes = 0;    // In decoding.

  // The additional cost of each label of a decoder.
  int64_t max_label_count = 0;      // In one sample's segment; 0 for an encoder.
  double label_flops = 0;           // The last layer's forward pass for the label's row.
  double label_bytes = 0;           // The activations that this pass saves.
  double logit_flops = 0;           // One GEMM with the vocabulary head.
  double logit_bytes = 0;           // One row of logits.
  double logit_gradient_bytes = 0;  // Their gradient.
  double logit_chunk_rows = 0;      // The number of rows whose logits exist at once.

  double weight_bytes = 0;  // In training: the master weights and all their copies, unsharded.
  double block_weight_bytes = 0;     // The compute copies of the transformer blocks' matrices.
  double gradient_bytes = 0;         // Also the size of each of AdamW's two moments.
  double memory_gradient_bytes = 0;  // The part of `gradient_bytes` for the memory's weights.
  double muon_matrix_bytes = 0;      // The part of `gradient_bytes` that Muon would update.
  double muon_batch_bytes = 0;       // The largest part of that which it orthogonalizes at once.
  double muon_flops = 0;             // Of one update.

  double inference_weight_bytes = 0;
  double prepared_weight_bytes = 0;  // The part of `weight_bytes` in fp8 or packed copies.
  // The parts of `weight_bytes`, without prepared copies, and of `gradient_bytes` that ZeRO-3
  // shards.
  double shardable_weight_bytes = 0;
  double shardable_gradient_bytes = 0;
  double largest_weight_bytes = 0;  // One tensor in the master type, as loading and saving hold it.

  bool has_recurrent_gradient = true;  // A gradient flows through the state to earlier segments.
  bool is_layerwise = false;           // Each layer has its own state, so a wavefront can run it.
  bool is_capturable = true;           // The hooks never synchronize, so a CUDA graph can run them.
  bool has_unfused_hooks = false;  // Trainable per-layer hooks in tensor code, with many small ops.
  // For a layerwise memory: `state_bytes` divided by the largest state of one layer.
  double state_layer_count = layer_count;
  double hooked_layer_fraction = 1;    // The layers in which a memory with weights has hooks.
  bool has_memory_loss = false;        // Every segment has a backward pass.
  bool has_memory_statistics = false;  // A loss or a metric: training skips no segment.
  bool is_bf16 = false;
  bool is_fp8 = false;  // The blocks' GEMMs are in fp8, and the rest in bf16.

  // The sizes of one complete layer's sharded matrices.
  double layer_gradient_bytes() const { return shardable_gradient_bytes / layer_count; }
  double layer_weight_bytes() const { return layer_gradient_bytes() / (is_bf16 ? 2 : 1); }
};

// `is_gpu` and `dropout_rate` select the attention and loss kernels, which affects only the memory
// of a training step.
ModelFootprint ComputeFootprint(const ModelSpec& spec, Precision precision, bool is_gpu = false,
                                double dropout_rate = 0);

// A variant of a model that needs less memory.
struct ModelAlternative {
  std::string settings;  // The overrides that select it.
  TuningKind tuning_kind = TuningKind::kFull;
  ModelFootprint footprint;
};

// Returns the variants with a lower precision, with LoRA, and with both, as far as they differ from
// the model. The arguments are those of ComputeFootprint().
std::vector<ModelAlternative> ListModelAlternatives(const ModelSpec& spec, Precision precision,
                                                    bool is_gpu, double dropout_rate = 0);

}  // namespace baton
