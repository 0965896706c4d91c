// The adapter_config.json of a LoRA adapter of the peft library.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/architecture.h"
#include "model/memory_options.h"

namespace baton {

struct PeftConfig {
  std::string base_name;      // A directory or a hub name; empty if the file has none.
  std::string base_revision;  // Empty for the default one.
  // Its targets are unset: target_modules can be a regular expression, so the tensors give them.
  TuningOptions tuning;
};

// Reads the file in `directory`. Throws a UserError that names any setting with which peft computes
// more than W x + (alpha / rank) B A x.
PeftConfig ReadPeftConfig(const std::filesystem::path& directory);

// `target_modules` have LoRA matrices, and `saved_modules` are stored whole.
std::string FormatPeftConfig(const Architecture& backbone, const TuningOptions& tuning,
                             const std::string& base_name,
                             const std::vector<std::string>& target_modules,
                             const std::vector<std::string>& saved_modules);

}  // namespace baton
