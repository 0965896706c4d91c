// Reads the JSON files of a model directory, such as config.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>

namespace baton {

inline constexpr int64_t kMaxConfigBytes = 1 << 20;

using JsonVisitor = std::function<void(nlohmann::json&)>;

// Calls `visitor` with the file's JSON object. A malformed file, and a UserError or a JSON
// exception from `visitor`, become a UserError that names the file.
void VisitJsonFile(const std::filesystem::path& path, int64_t max_bytes,
                   const JsonVisitor& visitor);

// Like VisitJsonFile(), but returns false if the file does not exist. A dangling symlink is an
// error.
bool VisitOptionalJsonFile(const std::filesystem::path& path, int64_t max_bytes,
                           const JsonVisitor& visitor);

}  // namespace baton
