// Inference during training with sharded weights (ZeRO-3), without gathering the whole model.
//
// The ranks evaluate different samples, and generate answers of different lengths, so no schedule
// is known in advance. Instead every forward pass gathers the layers in order, together with all
// other ranks. A rank that has finished keeps joining those all-gathers until all have.
#pragma once

#include <functional>

#include "dist/transport/transport.h"
#include "kernels/runtime/parameters.h"

namespace baton {

struct ShardedInference {
  // Collective. Calls `evaluate`, in which each forward pass must run all layers eagerly, and which
  // must not communicate. If it throws StopRequestedError, that is rethrown once all ranks have
  // finished.
  void Run(const std::function<void()>& evaluate) const;

  ParameterStore& weights;  // Must be sharded.
  Transport& transport;
  const World& world;
};

}  // namespace baton
