// Applies the values of a sweep's axes to its base config.
#pragma once

#include "trainer/sweep/trial_set.h"

namespace baton {

// Returns a trial with labels and a config for each search point of `trial_set`, whose spec,
// version and source must be set. `argument_keys` are those that the command line sets. Adds the
// keys that the axes set to `varied_keys`.
std::vector<Trial> MakeTrialConfigs(const TrialSet& trial_set, const Config& base,
                                    const std::set<std::string>& argument_keys,
                                    std::set<std::string>& varied_keys);

}  // namespace baton
