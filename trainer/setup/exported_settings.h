// The config keys that `baton export` stores in config.json, and how a later command applies them.
#pragma once

#include <filesystem>
#include <string_view>

#include "model/io/armt_config.h"
#include "model/io/exported_config.h"
#include "trainer/config/config.h"

namespace baton {

// Returns the values in `config` of the keys that an export stores.
ExportedSettings GetExportedSettings(Config config);

// Sets each key of `settings` in `config`, and each other memory key to the value that describes
// the exported model. Throws UserError for a key that no export stores.
void ApplyExportedSettings(const ExportedSettings& settings, Config& config);

// Throws UserError if `requested` differs from `exported` in a key that starts with `key_prefix`
// and determines what the model in `directory` computes.
void RefuseConflictingSettings(const std::filesystem::path& directory, const Config& exported,
                               const Config& requested, std::string_view key_prefix = "");

// Throws UserError if `spec` has an ARMT that computes something else than that of `armt`. The
// segment length may differ.
void RequireSameArmt(const ArmtConfig& armt, const ModelSpec& spec);

}  // namespace baton
