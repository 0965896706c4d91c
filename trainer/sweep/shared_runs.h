// Finds the leading stages that a sweep's trials have in common. trial_set.h has an example.
#pragma once

#include "trainer/sweep/existing_runs.h"

namespace baton {

// Returns `trials`, each preceded by those of its shared runs that no earlier trial has added, and
// sets every parent_index.
std::vector<Trial> InsertSharedRuns(const std::vector<Trial>& trials, ExistingRuns& existing_runs);

}  // namespace baton
