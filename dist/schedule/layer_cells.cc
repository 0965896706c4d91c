#include "dist/schedule/layer_cells.h"

namespace baton {
namespace {

using enum ActionKind;

Action SelectLayer(Action action, int layer) {
  action.cell.layer_begin = layer;
  action.cell.layer_end = layer + 1;
  return action;
}

void AppendBackwardPass(const Action& action, bool should_recompute_layers, ActionList& divided) {
  Action recomputation = action;
  recomputation.kind = kRecompute;
  for (int layer = action.cell.layer_end - 1; layer >= 0; --layer) {
    if (should_recompute_layers) divided.push_back(SelectLayer(recomputation, layer));
    divided.push_back(SelectLayer(action, layer));
  }
}

void AppendForwardPass(Action action, bool should_recompute_layers, ActionList& divided) {
  int layer_end = action.cell.layer_end;
  action.should_drop_hidden_states = action.is_recomputed;
  action.should_keep_output_hidden_states = action.kind == kRecompute;
  if (should_recompute_layers && action.kind != kForwardNoGrad) {
    // The last layer's outputs are needed again only if the next segment has dropped them.
    if (action.kind == kRecompute && !action.should_keep_output_state) --layer_end;
    action.kind = action.kind == kForward ? kForwardNoGrad : kRecomputeNoGrad;
    action.is_recomputed = true;
  }
  for (int layer = 0; layer < layer_end; ++layer) divided.push_back(SelectLayer(action, layer));
}

}  // namespace

ActionList DivideCellsByLayer(const ActionList& actions, bool should_recompute_layers) {
  ActionList divided;
  for (const Action& action : actions) {
    if (IsMessage(action.kind)) {
      divided.push_back(action);
    } else if (action.kind == kInputGradient) {
      AppendBackwardPass(action, should_recompute_layers, divided);
    } else {
      AppendForwardPass(action, should_recompute_layers, divided);
    }
  }
  return divided;
}

}  // namespace baton
