// Checks that a trained model's weights fit a memory with other settings.
#pragma once

#include <vector>

#include "trainer/config/describe.h"
#include "trainer/setup/model_setup.h"

namespace baton {

// Throws a UserError if the memory of `requested` has other weights than `stored_memory`, or has
// them in other layers. That depends on the kind: model.memory.sink and model.memory.layers define
// the weights of armt, but not of camelot. `changes` lead from the stored config to `requested`.
void RefuseChangedMemoryWeights(const MemoryOptions& stored_memory,
                                const std::vector<ConfigDifference>& changes,
                                const ModelSetup& requested);

}  // namespace baton
