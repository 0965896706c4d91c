// Verifies the state tensors that a memory's hooks produce against its StateSpecs. Without this, a
// mistake in a hook would surface in a later segment, or as a wrong message size on another rank.
#pragma once

#include <cstdint>

#include "model/model.h"

namespace baton {

// Returns the layer whose cell sets the next state's tensor `slot`.
int64_t GetWriteLayer(const Model& model, size_t slot);

// Throws a UserError unless each memory's MakeInitialState() returns the tensors that it declares.
void CheckInitialState(const Model& model);

// Throws a UserError unless `next_state`, from running `layers` on `batch`, has exactly the tensors
// that those layers write, as they are declared. Reads no tensor's values.
void CheckNextState(const Model& model, const PackedBatch& batch, LayerRange layers,
                    const MemoryState& next_state);

}  // namespace baton
