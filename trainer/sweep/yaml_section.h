// Reads the maps and values of a `sweep` section, with line numbers in errors.
#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <string>
#include <vector>

namespace baton {

// Serializes `node` in YAML flow style, on one line, as a key=value argument would give it.
std::string ToFlowStyle(const YAML::Node& node);

// Returns a scalar's text, or a sequence's elements joined by ", ", without quotes: [4k, "1M:20"]
// gives 4k, 1M:20. Any other node is in flow style, for the caller's parser to reject.
std::string JoinScalars(const YAML::Node& node);

// Calls `read_entry` with each lower-cased key and its value, and prefixes any UserError with the
// file `path`, line and key. Rejects duplicate keys, and keys outside `allowed_keys` unless that is
// empty.
void ForEachEntry(const std::string& path, const YAML::Node& map,
                  const std::vector<std::string>& allowed_keys,
                  const std::function<void(const std::string&, const YAML::Node&)>& read_entry);

// Returns "key=value". Applies it to a scratch config first, so that an invalid value is reported
// with its line number.
std::string MakeValidatedOverride(const std::string& key, const YAML::Node& value);

}  // namespace baton
