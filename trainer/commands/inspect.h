// `baton inspect`: verifies all checksums of a checkpoint and describes its content.
#pragma once

#include <filesystem>
#include <string>

namespace baton {

enum class InspectFormat { kTable, kJson, kConfig };

// Returns the text to print. `model_path` is resolved by FindCheckpoint(). Throws a UserError if
// the checkpoint is damaged.
std::string InspectCheckpoint(const std::filesystem::path& model_path, InspectFormat format);

}  // namespace baton
