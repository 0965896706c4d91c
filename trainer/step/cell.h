// The forward pass of a cell: a range of layers of one segment, or all layers of a strip of
// consecutive segments (workload.h). It ends before the output head.
#pragma once

#include <span>
#include <vector>

#include "kernels/runtime/autograd.h"
#include "kernels/runtime/streams.h"
#include "model/model.h"

namespace baton {

// A cell's inputs or outputs. Any tensor may be undefined, as in CellActivations.
struct CellTensors {
  MemoryState state;
  at::Tensor hidden_states;
  // Outputs only: each has one tensor for each segment.
  Tensors head_inputs;
  Tensors memory_statistics;

  // Converts to and from the list [state..., hidden_states, head_inputs..., memory_statistics...].
  Tensors ToList() const;
  static CellTensors FromList(std::span<const at::Tensor> tensors, size_t state_count);
};

// Runs `layers` on each of `batches` (one for each segment) in order. With `batches_diagonals`,
// which requires SupportsDiagonals() and all layers, full segments go through ForwardDiagonals().
// Throws the UserErrors of CheckNextState().
CellTensors RunCell(const Model& model, std::span<const PackedBatch> batches, LayerRange layers,
                    const CellTensors& input, const ForwardOptions& options,
                    bool batches_diagonals);

// Like RunCell() over all layers, but as a wavefront within one GPU. Requires a layerwise memory,
// whose layer L of a segment depends only on layer L of the previous one. Each range of layers has
// its own stream, so different segments overlap (s0, s1, s2 are segments; time runs to the right):
//
//   stream 0 (layer 0):   s0 s1 s2
//   stream 1 (layer 1):      s0 s1 s2
//   stream 2 (layer 2):         s0 s1 s2
//
// Autograd runs each op's backward on its forward stream, so the backward passes overlap too.
// Appends the tensors that cross streams to `cross_stream_tensors`, which must outlive the backward
// pass so that the caching allocator doesn't reuse their memory.
CellTensors RunCellWavefront(const Model& model, std::span<const PackedBatch> batches,
                             MemoryState state, const ForwardOptions& options,
                             const StreamPool& streams, Tensors& cross_stream_tensors);

// Returns the number of streams that RunCellWavefront() uses: one for each layer, up to 16.
int GetWavefrontStreamCount(const Model& model);

}  // namespace baton
