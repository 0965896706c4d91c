// Refuses a job that cannot fit before its model is allocated, and says what would fit.
#pragma once

#include <span>

#include "trainer/plan/footprint.h"
#include "trainer/plan/machine_profile.h"

namespace baton {

// Both functions throw a UserError if `machine.memory_bytes` is too small. It lists the changes
// that would fit, which may include some of `alternatives`.

// Requires that every stage fits with some layout and sharding that the config allows.
void RequireTrainingFits(const Config& config, const ModelFootprint& footprint,
                         const MachineProfile& machine,
                         std::span<const ModelAlternative> alternatives);

// Requires that the weights fit with one sample. Every rank holds all of them.
void RequireInferenceFits(const ModelFootprint& footprint, const MachineProfile& machine,
                          std::span<const ModelAlternative> alternatives);

// Returns the memory that the evaluation of one sample needs besides the weights.
inline double GetEvalSampleBytes(const ModelFootprint& footprint) {
  // There are up to three copies of the state: the input, the output and one for decoding.
  return 3 * footprint.state_bytes + footprint.scratch_bytes + footprint.kv_cache_bytes +
         footprint.logit_bytes;
}

}  // namespace baton
