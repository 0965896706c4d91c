// A pass of building a schedule: dividing each segment's cell into one cell for each layer, which
// sharded weights and layer recomputation need. With two layers (F: kForward, f: kForwardNoGrad,
// R: kRecompute, r: kRecomputeNoGrad, B: kInputGradient):
//
//   segment's action    divided    with layer recomputation
//   F                   F0 F1      f0 f1          saves the inputs of both layers
//   f                   f0 f1      f0 f1          saves at most the state
//   R                   R0 R1      r0             restores the input of layer 1
//   B                   B1 B0      R1 B1 R0 B0
#pragma once

#include "dist/schedule/schedule.h"

namespace baton {

// `actions` must have no deferred weight gradients. Messages keep their cells, of all layers.
ActionList DivideCellsByLayer(const ActionList& actions, bool should_recompute_layers);

}  // namespace baton
