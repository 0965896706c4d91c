#include "trainer/step/cell.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "model/wavefront/diagonals.h"
#include "trainer/step/state_checks.h"

namespace baton {
namespace {

// Calls Model::Forward(), and verifies the next state. Detaches its tensors that have no gradient,
// as the executor does between cells, so that the gradient doesn't depend on the strip length.
CellActivations ForwardSegment(const Model& model, const PackedBatch& batch, LayerRange layers,
                               const CellActivations& input, const ForwardOptions& options) {
  CellActivations output = model.Forward(batch, layers, input, options);
  CheckNextState(model, batch, layers, output.state);
  for (size_t slot = 0; slot < output.state.size(); ++slot) {
    at::Tensor& tensor = output.state[slot];
    if (!model.memory_spec().states[slot].has_gradient && IsGradRequired({tensor}))
      tensor = tensor.detach();
  }
  return output;
}

}  // namespace

Tensors CellTensors::ToList() const {
  Tensors tensors = state;
  tensors.push_back(hidden_states);
  tensors.append_range(head_inputs);
  tensors.append_range(memory_statistics);
  return tensors;
}

CellTensors CellTensors::FromList(std::span<const at::Tensor> tensors, size_t state_count) {
  const size_t segment_count = (tensors.size() - state_count - 1) / 2;
  return {.state = {std::from_range, tensors.first(state_count)},
          .hidden_states = tensors[state_count],
          .head_inputs = {std::from_range, tensors.subspan(state_count + 1, segment_count)},
          .memory_statistics = {std::from_range, tensors.last(segment_count)}};
}

CellTensors RunCell(const Model& model, std::span<const PackedBatch> batches, LayerRange layers,
                    const CellTensors& input, const ForwardOptions& options,
                    bool batches_diagonals) {
  CellActivations activations{input.state, input.hidden_states};
  Tensors head_inputs, memory_statistics(batches.size());
  while (head_inputs.size() < batches.size()) {
    const std::span<const PackedBatch> remaining = batches.subspan(head_inputs.size());
    const size_t segment_count = batches_diagonals ? CountDiagonalSegments(remaining) : 0;
    if (segment_count > 1) {
      head_inputs.append_range(
          ForwardDiagonals(model, remaining.first(segment_count), activations.state));
    } else {
      activations = ForwardSegment(model, remaining.front(), layers, activations, options);
      memory_statistics[head_inputs.size()] = activations.memory_statistics;
      head_inputs.push_back(activations.head_input);
    }
  }
  return {std::move(activations.state), activations.hidden_states, std::move(head_inputs),
          std::move(memory_statistics)};
}

int GetWavefrontStreamCount(const Model& model) {
  return static_cast<int>(std::min<int64_t>(model.all_layers().end, 16));
}

CellTensors RunCellWavefront(const Model& model, std::span<const PackedBatch> batches,
                             MemoryState state, const ForwardOptions& options,
                             const StreamPool& streams, Tensors& cross_stream_tensors) {
  const int stream_count = GetWavefrontStreamCount(model);
  const int64_t layer_count = model.all_layers().end;
  Tensors head_inputs;
  std::vector<Tensors> statistics_by_segment;
  streams.ForkAndJoin([&] {
    for (const PackedBatch& batch : batches) {
      CellActivations output;
      MemoryState next_state(state.size());
      Tensors& statistics_by_stream = statistics_by_segment.emplace_back();
      for (int stream_index = 0; stream_index < stream_count; ++stream_index) {
        if (stream_index > 0) streams.WaitForStream(stream_index, stream_index - 1);
        streams.RunOnStream(stream_index, [&] {
          output = ForwardSegment(model, batch,
                                  {layer_count * stream_index / stream_count,
                                   layer_count * (stream_index + 1) / stream_count},
                                  {state, output.hidden_states}, options);
        });
        cross_stream_tensors.push_back(output.hidden_states);
        if (output.memory_statistics.defined())
          statistics_by_stream.push_back(output.memory_statistics);
        for (size_t slot = 0; slot < state.size(); ++slot) {
          if (output.state[slot].defined()) next_state[slot] = output.state[slot];
        }
      }
      state = std::move(next_state);
      head_inputs.push_back(output.head_input);
    }
  });
  CellTensors output{.state = std::move(state), .head_inputs = std::move(head_inputs)};
  for (const Tensors& statistics : statistics_by_segment) {
    cross_stream_tensors.append_range(statistics);
    output.memory_statistics.push_back(statistics.empty() ? at::Tensor()
                                                          : at::stack(statistics).sum(0));
  }
  return output;
}

}  // namespace baton
