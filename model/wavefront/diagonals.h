// Evaluates consecutive segments one diagonal of the wavefront at a time, so that a single sample
// makes large GEMMs. With a layerwise memory, layer l of segment s depends only on layer l - 1 of
// that segment and on layer l of segment s - 1. So the cells with equal l + s are independent, and
// run as one batch with stacked weights. The numbers are diagonals:
//
//               segment 0   1   2   3
//   layer 0             0   1   2   3
//   layer 1             1   2   3   4
//   layer 2             2   3   4   5
//
// The last layer computes only its output rows, so it runs for each segment by itself.
// A diagonal is split between layers whose LayerSpecs differ.
#pragma once

#include <span>
#include <vector>

#include "model/model.h"

namespace baton {

// Returns true if the model's memory and precision support ForwardDiagonals().
bool SupportsDiagonals(const Model& model);

// Returns the number of leading `batches` that ForwardDiagonals() can take at once: they write the
// memory, and have the same samples.
size_t CountDiagonalSegments(std::span<const PackedBatch> batches);

// Equivalent, up to rounding, to Model::Forward() over all layers for each of `batches` in turn,
// without gradients or dropout. Updates `state`, and returns each segment's head input.
std::vector<at::Tensor> ForwardDiagonals(const Model& model, std::span<const PackedBatch> batches,
                                         MemoryState& state);

}  // namespace baton
