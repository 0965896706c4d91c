// Which tensors (activation_buffers.h) an action reads, saves and transfers.
#pragma once

#include <vector>

#include "dist/schedule/schedule.h"
#include "model/model.h"
#include "trainer/step/activation_buffers.h"

namespace baton {

inline LayerRange GetLayerRange(const Cell& cell) { return {cell.layer_begin, cell.layer_end}; }

inline Edge MakeStateEdge(int micro_batch_index, int segment_index, int slot) {
  return {micro_batch_index, segment_index, Edge::Kind::kMemoryState, slot};
}

// Returns the edge of the hidden states that enter `layer` in the segment of `cell`.
inline Edge MakeHiddenStatesEdge(const Cell& cell, int layer) {
  return {cell.micro_batch_index, cell.segment_index, Edge::Kind::kHiddenStates, layer};
}

struct CellInput {
  enum class NextUse {
    kNone,
    kOtherLayer,     // Another cell of the same pass over the segment reads it.
    kRecomputation,  // It is saved until the cell is recomputed.
  };

  Edge edge;
  NextUse next_use = NextUse::kNone;
  bool needs_gradient = false;  // Another cell's backward pass needs its gradient.
};

// Returns the inputs of a forward pass or a recomputation.
std::vector<CellInput> ListCellInputs(const Action& action, const Model& model);

// Returns the state edges that a send or receive action transfers, one message each.
std::vector<Edge> ListMessageEdges(const Action& action, const Model& model);

}  // namespace baton
