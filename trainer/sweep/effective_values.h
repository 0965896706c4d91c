// The config values on which one curriculum stage's training depends. Two configs that differ only
// in a key without effect, or in writing out what `auto` means, have the same effective values.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trainer/sweep/ignored_keys.h"

namespace baton {

// Returns the values by key for each stage. They omit the keys without effect in that stage, and
// curriculum.promote_at and curriculum.give_up_below, which only decide where training ends.
std::vector<std::map<std::string, std::string>> ListEffectiveValues(Config config,
                                                                    const TrainingContext& context);

}  // namespace baton
