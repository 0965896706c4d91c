// The JSON that describes weights: a safetensors header, or an index of weight files.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// Parses a JSON object with a bounded nesting depth. Its UserErrors do not name the file.
nlohmann::json ParseHeaderJson(std::string_view text);

// Reads a *.index.json. Returns the tensor names by weight file name, which has no directory part.
std::map<std::string, std::vector<std::string>> ReadWeightIndex(const std::filesystem::path& path);

}  // namespace baton
