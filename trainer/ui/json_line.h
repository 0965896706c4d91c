// Helpers for the JSON and JSON Lines that Baton writes.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/files.h"
#include "base/json/nesting_depth.h"

namespace baton {

// Serializes `json` as one line with a trailing newline. Invalid UTF-8, which paths and model
// outputs can contain, becomes U+FFFD.
inline std::string FormatJsonLine(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

// Parses a JSON file of at most 64 MiB that Baton wrote.
inline nlohmann::ordered_json ReadJsonFile(const std::filesystem::path& path) {
  const std::string text = ReadTextFile(path, 64 << 20);
  CheckJsonNestingDepth(text, path.string());
  return nlohmann::ordered_json::parse(text);
}

}  // namespace baton
