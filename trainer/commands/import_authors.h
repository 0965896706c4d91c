// The settings of a model that the RMT or ARMT authors' code saved.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/io/armt_config.h"
#include "trainer/setup/model_setup.h"

namespace baton {

// Builds the setup for a directory whose config.json is `armt`. The backbone's config and the
// tokenizer come from the base model if the directory lacks them.
ModelSetup MakeSetupForArmtConfig(const std::filesystem::path& directory, const ArmtConfig& armt,
                                  const std::vector<std::string>& overrides);

// Builds the setup for weights with the RMT or ARMT authors' tensor names, which have no Baton
// settings. `memory` is inferred from the tensors, and `overrides` must give model.segment.
ModelSetup MakeSetupForAuthorsWeights(const std::filesystem::path& directory,
                                      const MemoryOptions& memory,
                                      const std::vector<std::string>& overrides);

}  // namespace baton
