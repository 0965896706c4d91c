// Rules for resuming or branching from a checkpoint whose `stored` config differs from the
// `requested` one.
#pragma once

#include <string>
#include <vector>

#include "trainer/config/describe.h"
#include "trainer/setup/curriculum.h"

namespace baton {

// Returns the differences for a resume in `stage`. Throws a UserError for one that the key's
// ChangePolicy forbids.
std::vector<ConfigDifference> CheckResumeChanges(const Config& stored, const Config& requested,
                                                 int64_t stage);

// Throws a UserError if `requested` would hold out items that a model was trained on under
// `stored`.
void RefuseLargerHoldOut(const Config& stored, const Config& requested);

// Returns true if a branch should continue from `progress` instead of restarting its curriculum: it
// has the same memory, tasks and segment counts up to the current stage, and steps left to run.
bool ShouldContinueCurriculum(const Config& stored, const Config& requested,
                              const TrainingProgress& progress);

// Returns true if `changes` affect neither the precision nor the layouts of a ResolvedConfig.
bool CanKeepResolvedConfig(const std::vector<ConfigDifference>& changes);

// Returns true if, after `changes`, a validation in `stage` has the same samples and the same
// model.
bool CanKeepValidationScores(const std::vector<ConfigDifference>& changes, int64_t stage);

}  // namespace baton
