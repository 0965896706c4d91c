// Builds the default config with some key=value overrides.
#pragma once

#include <string>
#include <vector>

#include "trainer/config/parse.h"

namespace baton::test {

inline Config MakeConfig(const std::vector<std::string>& overrides) {
  Config config;
  config.model.segment = 512;  // As MakeModelSetup() resolves auto.
  ApplyOverrides(config, overrides);
  return config;
}

}  // namespace baton::test
