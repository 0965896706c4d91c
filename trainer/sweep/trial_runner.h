// Trains and evaluates the runs of a sweep that one group of ranks takes from the queue.
#pragma once

#include "dist/world/world.h"
#include "trainer/sweep/trial_set.h"

namespace baton {

// Collective over `group`. Returns when no run remains, or after a stop request. An error fails
// only the trial that raised it. See TrialQueue for `launch_id`.
void RunQueuedTrials(World& group, const TrialSet& trial_set,
                     const std::filesystem::path& sweep_directory, const std::string& launch_id);

}  // namespace baton
