// A sweep verifies at its start that its evaluations can run, and that the data of its finished
// trials is unchanged, since those are not run again.
#pragma once

#include "dist/world/world.h"
#include "trainer/sweep/results.h"

namespace baton {

// Collective. Throws UserError if the ranks see different data files, if a finished trial's
// training data has changed, or if an evaluation would refuse a trial. On rank 0, returns the
// evaluations that would now have different samples or decoding options.
std::vector<StaleEvaluation> CheckSweepData(const World& world, const TrialSet& trial_set,
                                            const std::filesystem::path& sweep_directory);

// Collective. Keeps only those former runs of `trial_set` whose stages a trial that has not started
// may copy, and whose training data is unchanged.
void FilterFormerRuns(const World& world, const std::filesystem::path& sweep_directory,
                      TrialSet& trial_set);

}  // namespace baton
