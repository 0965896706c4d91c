// The config.json of the ARMT authors' transformers classes: ARMTForCausalLM (model_type "armt"),
// ARMTSlidingWindowForCausalLM ("armt_sw"), and their predecessor InnerLoopARMTForCausalLM
// ("armt"). ReadArchitecture() reads the backbone from the same file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "model/architecture.h"
#include "model/memory_options.h"

namespace baton {

struct ModelSpec;

struct ArmtConfig {
  std::filesystem::path path;
  MemoryOptions memory;
  int64_t segment_length = 0;
  std::optional<int64_t> layer_count;  // The length of wrap_layers.
  bool has_backbone_config = false;    // base_model_config is the backbone's config, not a name.
  std::string backbone_name;           // A directory or a hub name; empty if the file has none.
  // How the class that saved the model can compute other outputs than the authors' current code.
  std::vector<std::string> warnings;
};

// Returns nullopt if `directory` has no config.json, or one of another model_type. Throws a
// UserError that names any setting that Baton cannot reproduce.
std::optional<ArmtConfig> ReadArmtConfig(const std::filesystem::path& directory);

// Returns the value of one of ARMT's boolean MemoryKeys, or its default if `memory` has none.
bool GetArmtFlag(const MemoryOptions& memory, const std::string& name);

// Returns the name of the class for `memory`.
std::string GetArmtClassName(const MemoryOptions& memory);

// Returns the config.json from which ReadArmtConfig() reads `spec`. `backbone_config` must have the
// weights' dtype.
std::string FormatArmtConfig(const ModelSpec& spec, const nlohmann::json& backbone_config);

// Returns why the classes compute other outputs than Baton on spec.backbone, or an empty string.
std::string DescribeUnsupportedArmtBackbone(const ModelSpec& spec);

// Throws a UserError for such a backbone, and for one that wrap_layers doesn't fit.
void RequireSupportedBackbone(const ArmtConfig& config, const Architecture& backbone);

}  // namespace baton
