// Lets a trial skip the curriculum stages that another run of its sweep has already trained.
#pragma once

#include "trainer/sweep/trial_set.h"

namespace baton {

// For the rank that holds the lock of `trial`. If the trial has not started, copies into its
// directory the run that has trained most of its leading stages identically, as that run was at the
// stage boundary, so that training resumes from there. A positive `max_stage_count` limits the
// stages that are copied. Says so in the trial's train.log, which becomes the user log file.
void CopyTrainedStages(const TrialSet& trial_set, const Trial& trial,
                       const std::filesystem::path& sweep_directory, int64_t max_stage_count);

// Returns what CopyTrainedStages() or a branch would start `trial` from now, like ", from
// a-seed1-0123abcd after stage 2 (step 500)". Returns "" for initial weights, and if the trial has
// started.
std::string DescribeTrialStart(const TrialSet& trial_set, const Trial& trial,
                               const std::filesystem::path& sweep_directory,
                               int64_t max_stage_count);

// Returns a line for each run of `trial_set`, with what it starts from unless it has started, and
// then those of ListTrialNotes().
std::string FormatTrialList(const TrialSet& trial_set,
                            const std::filesystem::path& sweep_directory);

}  // namespace baton
