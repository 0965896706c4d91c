// Reads a config from YAML and from key=value arguments.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "trainer/config/config.h"

namespace YAML {
class Node;
}

namespace baton {

// Reads the YAML file at `path` and applies `overrides`. The file may name a base file under
// `extends`, relative to itself, and merge anchors with `<<`. A repeated or unknown key or an
// invalid value throws a UserError with the file and line. If `path` has the form key=value and no
// such file exists, it is the first override of the default config.
Config ReadConfig(const std::filesystem::path& path, const std::vector<std::string>& overrides);

// Like ReadConfig() without CheckStageCounts() and ResolveDependentDefaults(), for a config to
// which the caller applies further overrides.
Config ReadBaseConfig(const std::filesystem::path& path, const std::vector<std::string>& overrides);
// Returns the file's YAML without interpreting its keys. The size limit of ReadConfig() applies.
YAML::Node LoadConfigFile(const std::filesystem::path& path);

// Throws a UserError unless each per-stage key has one value, or one for each stage.
void CheckStageCounts(Config config);

// Parses `yaml` over the defaults, ignoring `extends`. `source_name` prefixes error messages.
Config ParseConfig(const std::string& yaml, const std::string& source_name);

// Returns true if `argument` is "key=value" and the key's first component is one of the config's.
bool IsOverrideArgument(std::string_view argument);

// Applies the "key=value" texts in order, and returns the keys that they set. A value that starts
// with a bracket, a brace or a quote is parsed as YAML.
std::set<std::string> ApplyOverrides(Config& config, const std::vector<std::string>& overrides);

}  // namespace baton
