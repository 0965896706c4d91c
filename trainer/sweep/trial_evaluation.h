// Evaluates a trained trial as its sweep specifies.
#pragma once

#include <span>

#include "dist/world/world.h"
#include "trainer/store/run_lock.h"
#include "trainer/sweep/results.h"

namespace baton {

// Collective over `group`. Runs those of `evaluations` that the trial's result.json lacks on the
// best checkpoint in `trial_directory`. `settings` are config overrides for all of them.
//
// `run_lock` is null except on the group's rank 0. There, `result` must hold the outcome of the
// training, and gains the stored and the new scores. It is written after each evaluation, so that
// an error or a stop request loses none that has finished.
void EvaluateTrial(const World& group, std::span<const Evaluation> evaluations,
                   const std::vector<std::string>& settings,
                   const std::filesystem::path& trial_directory, const RunLock* run_lock,
                   TrialResult& result);

}  // namespace baton
