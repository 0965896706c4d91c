// The file that holds Baton's settings in an export for peft or the authors' classes, whose
// config.json, if there is one, belongs to that library. ReadExportedConfig() reads it.
#pragma once

#include <filesystem>
#include <string>

#include "model/io/exported_config.h"

namespace baton {

// Writes kSettingsFileName and the tokenizer. `base_digest` identifies an adapter's base model, and
// is otherwise empty.
void WriteSettingsFile(ExportedModel model, const std::string& base_digest,
                       const std::filesystem::path& directory);

// Returns the `base_digest` of WriteSettingsFile().
std::string ReadBaseDigest(const std::filesystem::path& directory);

}  // namespace baton
