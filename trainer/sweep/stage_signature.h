// Digests that are equal for two runs of a sweep if they train identically up to some point. They
// are never stored, unlike ComputeStageSignatures(), from which directories are named.
#pragma once

#include "trainer/sweep/branch_source.h"
#include "trainer/sweep/effective_values.h"

namespace baton {

struct StageSignature {
  // Runs with equal `start` compute the same steps in this stage, until one of them is promoted.
  std::string start;
  std::string end;  // Also covers the promotion threshold.
  // The run is a branch that continues after this stage, so it trains none of the stage's steps.
  bool is_inherited = false;
};

// Returns a signature for each stage of a run of `config` that starts from `source`, if any.
std::vector<StageSignature> ComputeTrainingSignatures(const Config& config,
                                                      const TrainingContext& context,
                                                      const std::optional<BranchSource>& source);

}  // namespace baton
