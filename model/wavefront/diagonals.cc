#include "model/wavefront/diagonals.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <memory>

#include "kernels/ops/add_cast.h"

namespace baton {
namespace {

// Returns the index tensors that a block needs for `group_count` copies of the full `batch`.
PackedBatch RepeatBatch(const PackedBatch& batch, int64_t group_count) {
  PackedBatch repeated{.batch_size = group_count * batch.batch_size,
                       .all_queries = {.positions = batch.all_queries.positions.repeat(group_count),
                                       .sequences = batch.all_queries.sequences}};
  PackedSequences& sequences = repeated.all_queries.sequences;
  sequences.query_offsets = sequences.key_offsets =
      at::arange(0, repeated.batch_size * sequences.max_key_count + 1, sequences.max_key_count,
                 sequences.key_offsets.options());
  return repeated;
}

// Runs `layers` as one stack. `hidden_states` has their inputs as consecutive groups of rows, and
// `state` their states as consecutive groups of samples. Updates `state` and returns the outputs.
at::Tensor ForwardStack(const Model& model, LayerRange layers, const PackedBatch& segment_batch,
                        const at::Tensor& hidden_states, const MemoryState& state) {
  const int64_t group_count = layers.end - layers.begin;
  const PackedBatch batch = RepeatBatch(segment_batch, group_count);
  const Block block = Block::Stack(model.blocks().subspan(layers.begin, group_count));
  const std::unique_ptr<Memory> memory = model.memories().StackLayers(layers);
  const at::ScalarType compute_type = model.weights().flat_all().compute.scalar_type();

  MemoryState read_state = state;
  MemoryState next_state(state.size());
  const at::Tensor input =
      ApplyAddCast(hidden_states, {}, {.compute_type = compute_type, .copies_all_rows = true}).copy;
  const at::Tensor values =
      memory->ReadLayerState(0, batch.PadBySample(input), read_state, nullptr);
  const ResidualState hidden = block.Forward({hidden_states, {batch.Unpad(values)}}, {}, batch, {});
  const AddCastResult output =
      ApplyAddCast(hidden.residual, hidden.pending,
                   {.compute_type = compute_type,
                    .batch_size = batch.batch_size,
                    .suffix_row_count = model.memory_spec().token_counts.suffix});
  memory->WriteLayerState(0, output.suffix, read_state, next_state, nullptr);
  for (size_t i = 0; i < state.size(); ++i) state[i].copy_(next_state[i]);
  return output.residual;
}

// Runs one diagonal, with one ForwardStack() for each run of equal layers. `stacked_state` starts
// with the state of layer 0.
at::Tensor ForwardDiagonal(const Model& model, LayerRange layers, const PackedBatch& batch,
                           const at::Tensor& hidden_states, const MemoryState& stacked_state) {
  const std::span<const Block> blocks = model.blocks();
  const int64_t row_count = batch.embedding_indices.size(0);
  std::vector<at::Tensor> outputs;
  for (int64_t begin = layers.begin; begin < layers.end;) {
    int64_t end = begin + 1;
    while (end < layers.end && blocks[end].CanStackWith(blocks[begin])) ++end;
    MemoryState state;
    for (const at::Tensor& tensor : stacked_state)
      state.push_back(tensor.slice(0, begin * batch.batch_size, end * batch.batch_size));
    const at::Tensor input =
        hidden_states.narrow(0, (begin - layers.begin) * row_count, (end - begin) * row_count);
    outputs.push_back(ForwardStack(model, {begin, end}, batch, input, state));
    begin = end;
  }
  return outputs.size() == 1 ? outputs[0] : at::cat(outputs);
}

}  // namespace

bool SupportsDiagonals(const Model& model) {
  return model.all_layers().end > 2 && !model.spec().resets_memory &&
         !model.weights().is_fp8_enabled() && model.memories().StackLayers({0, 1}) != nullptr;
}

size_t CountDiagonalSegments(std::span<const PackedBatch> batches) {
  const auto is_excluded = [&](const PackedBatch& batch) {
    return !batch.writes_memory || batch.batch_size != batches[0].batch_size;
  };
  return std::ranges::find_if(batches, is_excluded) - batches.begin();
}

std::vector<at::Tensor> ForwardDiagonals(const Model& model, std::span<const PackedBatch> batches,
                                         MemoryState& state) {
  const int64_t last_layer = model.all_layers().end - 1;
  const int64_t segment_count = std::ssize(batches);
  const int64_t batch_size = batches[0].batch_size;
  const int64_t row_count = batches[0].embedding_indices.size(0);
  state = model.AppendInitialState(state, batches[0].new_sample_count, model.all_layers());

  // For each tensor of a layer's state, those of all layers but the last, along the batch
  // dimension.
  const size_t tensors_per_layer = state.size() / model.all_layers().end;
  MemoryState stacked_state;
  for (size_t i = 0; i < tensors_per_layer; ++i) {
    std::vector<at::Tensor> tensors(last_layer);
    for (int64_t layer = 0; layer < last_layer; ++layer)
      tensors[layer] = state[layer * tensors_per_layer + i];
    stacked_state.push_back(at::cat(tensors));
    for (int64_t layer = 0; layer < last_layer; ++layer)
      state[layer * tensors_per_layer + i] =
          stacked_state[i].narrow(0, layer * batch_size, batch_size);
  }

  // Runs `layers` on one segment, whose new samples already have their state.
  const auto forward_segment = [&](int64_t segment_index, LayerRange layers,
                                   const at::Tensor& hidden_states) {
    PackedBatch batch = batches[segment_index];
    batch.new_sample_count = 0;
    return model.Forward(batch, layers, {state, hidden_states}, {});
  };
  std::vector<at::Tensor> head_inputs;
  at::Tensor hidden_states;
  for (int64_t diagonal = 0; diagonal < segment_count + last_layer - 1; ++diagonal) {
    if (diagonal < segment_count) {
      const at::Tensor embeddings = forward_segment(diagonal, {0, 0}, {}).hidden_states;
      hidden_states = diagonal == 0 ? embeddings : at::cat({embeddings, hidden_states});
    }
    const LayerRange layers{std::max<int64_t>(diagonal - segment_count + 1, 0),
                            std::min(diagonal + 1, last_layer)};
    hidden_states = ForwardDiagonal(model, layers, batches[0], hidden_states, stacked_state);
    if (layers.end < last_layer) continue;

    const CellActivations output =
        forward_segment(diagonal - last_layer + 1, {last_layer, last_layer + 1},
                        hidden_states.slice(0, -row_count));
    hidden_states = hidden_states.slice(0, 0, -row_count);
    head_inputs.push_back(output.head_input);
    for (size_t i = last_layer * tensors_per_layer; i < state.size(); ++i)
      state[i] = output.state[i];
  }
  return head_inputs;
}

}  // namespace baton
