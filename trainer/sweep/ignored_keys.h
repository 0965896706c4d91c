// The conditions under which a config key has no effect on training.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/config/config.h"

namespace baton {

// What determines a trial's training besides its config.
struct TrainingContext {
  // Keys for the hardware, data paths, checkpoints and evaluation count only if they are here.
  std::set<std::string> varied_keys;
  int rank_count = 1;
  bool is_branch = false;  // The backbone and the tokenizer are those of a checkpoint.

  bool IsFromScratch(const Config& config) const {
    return config.model.pretrained.empty() && !is_branch;
  }
};

// Returns the keys whose values don't affect the steps and validations of the 0-based `stage`,
// apart from those of other memories (ConfigField::IsUsedBy()).
std::vector<std::string_view> ListIgnoredKeys(const Config& config, int64_t stage,
                                              const TrainingContext& context);

}  // namespace baton
