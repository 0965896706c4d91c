// What a user should know about a sweep's trials before they run.
#pragma once

#include "trainer/sweep/trial_set.h"

namespace baton {

// Returns lines for the log: the checkpoint that the trials start from, and each set of trials that
// train identically, with the keys in which they differ.
std::vector<std::string> ListTrialNotes(const TrialSet& trial_set);

}  // namespace baton
