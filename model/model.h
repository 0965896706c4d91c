// A backbone with memories. Each forward pass runs one cell: a layer range of one segment.
//
//                       input.state                   output.state
//                            |                             ^
//   tokens -> embeddings -> blocks[begin, end) -> final norm -> output.head_input -> loss, logits
//                            ^          |
//            input.hidden_states      output.hidden_states
//              (if begin > 0)           (if end < layer_count)
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/block.h"
#include "model/composition/memory_list.h"
#include "model/output_head.h"

namespace baton {

struct ModelSpec {
  Architecture backbone;
  MemoryOptions memory;
  int64_t segment_length = 0;  // Text tokens per segment.
  TuningOptions tuning;
  bool resets_memory = false;  // An ablation: every segment starts from the initial memory state.

  // A classifier predicts from the last segment, so its short segment is the first.
  Segmentation segmentation() const {
    return {segment_length, backbone.head_kind() == HeadKind::kClassifier};
  }
};

// Element counts, as doubles because a mistyped size can overflow int64_t.
struct ParameterCounts {
  double total = 0;
  double trainable = 0;
  double block_matrices = 0;  // Those with WeightSpec::is_block_matrix, which are trainable.
  // Those that are held only in the compute type, in a trainable model and in one that is not.
  double compute_only_in_training = 0;
  double compute_only_in_inference = 0;
  double shardable = 0;  // The trainable ones with a WeightSpec::layer.
};

// Returns the model's weights without allocating them, in the order of Model::weight_specs().
std::vector<WeightSpec> ListWeightSpecs(const ModelSpec& spec);

// Counts the model's parameters without allocating them.
ParameterCounts CountParameters(const ModelSpec& spec);

// Returns the spec of the model's memory without allocating weights. Throws a UserError if the
// backbone does not support the memory, or has too few positions for the segment.
MemorySpec GetMemorySpec(const ModelSpec& spec);

// The input or output of a cell.
struct CellActivations {
  // As input: the tensors that the cell's layers read, for the samples that began in an earlier
  // segment (undefined if none did). As output: the tensors that they write, for every sample. The
  // other tensors are undefined.
  MemoryState state;
  // [row_count, hidden_size], between two layer ranges of one segment.
  at::Tensor hidden_states;
  // [scored_count, hidden_size], from the last layer. Undefined if no row is scored.
  at::Tensor head_input;
  // Output only: MemoryStatistics::ToTensor() of the cell's hooks.
  at::Tensor memory_statistics;
};

class Model {
 public:
  // The weights are zero until LoadWeights() or InitializeWeights() (initialize.h) sets them.
  // Throws the UserErrors of GetMemorySpec().
  Model(const ModelSpec& spec, at::Device device, at::ScalarType compute_type, bool is_trainable,
        WeightSharding sharding = {});
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelSpec& spec() const { return spec_; }
  const MemorySpec& memory_spec() const { return memories_.spec(); }
  const MemoryList& memories() const { return memories_; }
  std::span<const Block> blocks() const { return blocks_; }
  // In the order of weights(): block matrices, other trainable weights, frozen weights.
  const std::vector<WeightSpec>& weight_specs() const { return weight_specs_; }
  ParameterStore& weights() { return weights_; }
  const ParameterStore& weights() const { return weights_; }
  at::Device device() const { return weights_.flat_all().master.device(); }
  LayerRange all_layers() const { return {0, spec_.backbone.layer_count}; }

  // memory_spec().token_counts, but without context rows if spec().resets_memory.
  MemoryTokenCounts memory_token_counts() const;
  // The maximum row count of one sample in a segment.
  int64_t max_row_count() const {
    return spec_.segment_length + CountExtraRows(memory_spec().token_counts, spec_.backbone);
  }

  // Builds the index tensors of `segment` on the model's device.
  PackedBatch PackSegment(const Segment& segment) const;
  // Runs `layers` on `batch`: with the embeddings if they include the first layer, and with the
  // final norm and Memory::AfterSegment() if they include the last.
  CellActivations Forward(const PackedBatch& batch, LayerRange layers, const CellActivations& input,
                          const ForwardOptions& options) const;

  // Returns the cross-entropy of PackedBatch::labels, summed over CellActivations::head_input. See
  // OutputHead::ComputeLoss() for the other arguments.
  at::Tensor ComputeLoss(const at::Tensor& head_input, const at::Tensor& labels,
                         const at::Tensor& loss_grad = {},
                         bool omits_backbone_gradient = false) const {
    return head_->ComputeLoss(head_input, labels, loss_grad, omits_backbone_gradient);
  }
  // Returns [scored_count, vocab_size or class count].
  at::Tensor ComputeLogits(const at::Tensor& head_input) const {
    return head_->ComputeLogits(head_input);
  }

  // Appends the initial state of `new_sample_count` samples along the batch dimension, to those
  // tensors of `state` that are visible to `layers`. `state` may be empty.
  MemoryState AppendInitialState(MemoryState state, int64_t new_sample_count,
                                 LayerRange layers) const;

 private:
  // Returns the first layer's input: token, memory, position and token type embeddings.
  at::Tensor EmbedInputs(const PackedBatch& batch, const MemoryTokens& memory_tokens,
                         const ForwardOptions& options) const;
  // Returns the suffix rows of `final_hidden` after memory dropout, for Memory::AfterSegment().
  at::Tensor SelectFinalSuffix(const at::Tensor& final_hidden, const PackedBatch& batch,
                               const ForwardOptions& options) const;

  ModelSpec spec_;
  MemoryList memories_;
  std::vector<WeightSpec> weight_specs_;
  ParameterStore weights_;
  const Parameter* token_embeddings_;
  const Parameter* position_embeddings_;  // Null with RoPE.
  std::unique_ptr<OutputHead> head_;
  NormOptions final_norm_;
  std::vector<Block> blocks_;
};

}  // namespace baton
