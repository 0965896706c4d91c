#include "trainer/step/cell_edges.h"

#include "trainer/step/state_checks.h"

namespace baton {

std::vector<CellInput> ListCellInputs(const Action& action, const Model& model) {
  using enum CellInput::NextUse;
  const MemorySpec& memory = model.memory_spec();
  const Cell& cell = action.cell;
  // All cells of a segment read the state of a memory that is not layerwise.
  const bool is_last_reader =
      memory.is_layerwise() ||
      (RunsInBackwardOrder(action) ? cell.layer_begin == 0
                                   : cell.layer_end == model.all_layers().end);
  CellInput::NextUse state_use = is_last_reader ? kNone : kOtherLayer;
  if (is_last_reader && action.is_recomputed && !action.should_drop_state)
    state_use = kRecomputation;

  std::vector<CellInput> inputs;
  for (int slot = 0; slot < std::ssize(memory.states); ++slot) {
    if (!memory.IsStateVisible(slot, GetLayerRange(cell))) continue;
    inputs.push_back({MakeStateEdge(cell.micro_batch_index, cell.segment_index, slot), state_use,
                      action.has_gradient_to_previous && memory.states[slot].has_gradient});
  }
  if (cell.layer_begin > 0) {
    const bool is_saved = action.is_recomputed && !action.should_drop_hidden_states;
    inputs.push_back({MakeHiddenStatesEdge(cell, cell.layer_begin),
                      is_saved ? kRecomputation : kNone, /*needs_gradient=*/true});
  }
  return inputs;
}

std::vector<Edge> ListMessageEdges(const Action& action, const Model& model) {
  const std::vector<StateSpec>& states = model.memory_spec().states;
  const Cell& cell = action.cell;
  const bool is_gradient =
      action.kind == ActionKind::kSendGradient || action.kind == ActionKind::kReceiveGradient;
  std::vector<Edge> edges;
  for (int slot = 0; slot < std::ssize(states); ++slot) {
    if (GetLayerRange(cell).Contains(GetWriteLayer(model, slot)) &&
        (states[slot].has_gradient || !is_gradient))
      edges.push_back(MakeStateEdge(cell.micro_batch_index, cell.segment_index, slot));
  }
  return edges;
}

}  // namespace baton
