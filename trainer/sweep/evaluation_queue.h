// Runs one evaluation on trained trials. Like TrialQueue, it shares the work through the trials'
// result files and run locks, so other groups of ranks and other jobs may run at the same time.
#pragma once

#include <span>

#include "dist/world/world.h"
#include "trainer/sweep/study.h"

namespace baton {

// Returns true if the trial's training has ended, even if an evaluation then failed.
bool IsTrained(const TrialResult& stored_result);

// Collective. Splits `world` into groups that evaluate `trials` with the overrides `settings`.
// Returns when each trial has the scores of `evaluation`, or has `launch_id` and an error message.
void EvaluateTrials(const World& world, std::span<const StudyTrial> trials,
                    const Evaluation& evaluation, const std::vector<std::string>& settings,
                    const std::string& launch_id);

}  // namespace baton
