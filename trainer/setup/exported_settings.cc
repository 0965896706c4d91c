#include "trainer/setup/exported_settings.h"

#include <algorithm>
#include <array>
#include <format>

#include "base/error.h"
#include "model/model.h"
#include "trainer/config/describe.h"
#include "trainer/config/legacy_memory.h"
#include "trainer/config/parse.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Returns true if `key` determines what the weights compute or the format of the model's input, so
// that an import must not override it.
bool IsFixedKey(std::string_view key) {
  return key.starts_with("model.memory.") || key == "model.segment" ||
         key == "data.trim_question" || key == "data.question_first";
}

// An export stores the fixed keys and kDefaultKeys. The latter describe the training data, and an
// import may override them.
bool IsExportedKey(std::string_view key) {
  constexpr std::array kDefaultKeys = {
      "precision",     "data.tasks",   "data.span",           "data.rename",
      "data.symbols",  "data.pairs",   "data.key_symbols",    "data.value_symbols",
      "data.haystack", "data.needles", "data.key_type",       "data.value_type",
      "data.chains",   "data.hops",    "data.special_tokens", "eval.max_answer",
      "eval.prompt"};
  return IsFixedKey(key) || std::ranges::contains(kDefaultKeys, key);
}

// Returns a config with the ARMT of `spec`, spelled so that equal memories have equal values.
Config MakeCanonicalArmtConfig(const ModelSpec& spec) {
  Config config;
  MemoryOptions& memory = config.model.memory = spec.memory;
  memory.layer_indices = memory.ResolveLayers(spec.backbone.layer_count);
  memory.sink_count = GetMemorySpec(spec).token_counts.prefix;
  // ARMT ignores these.
  memory.rescales_memory = false;
  memory.slot_count = kAuto;
  memory.similarity_threshold = kAuto;
  return config;
}

}  // namespace

ExportedSettings GetExportedSettings(Config config) {
  // Only fp64 describes the weights; the other precisions describe the training machine.
  if (config.precision != Precision::kFp64) config.precision = kAuto;
  ExportedSettings settings;
  for (const ConfigField& field : BindStoredFields(config)) {
    if (IsExportedKey(field.key)) settings[field.key] = field.get().front();
  }
  return settings;
}

void ApplyExportedSettings(const ExportedSettings& settings, Config& config) {
  std::vector<std::string> overrides;
  for (const auto& [key, value] : settings) {
    if (!IsExportedKey(key)) {
      throw UserError("the export's config.json has the unknown setting {}; use a newer Baton",
                      key);
    }
    overrides.push_back(std::format("{}={}", key, value));
  }
  // A memory key that the export lacks must not keep the value in `config`.
  config.model.memory = {};
  std::erase_if(config.explicit_keys,
                [](const std::string& key) { return key.starts_with("model.memory."); });
  ApplyOverrides(config, overrides);
  if (!settings.contains("model.memory.sink")) ApplyLegacyMemoryDefaults(config);
}

void RefuseConflictingSettings(const fs::path& directory, const Config& exported,
                               const Config& requested, std::string_view key_prefix) {
  std::string conflicts;
  for (const ConfigDifference& difference : CompareConfigs(exported, requested)) {
    if (!IsFixedKey(difference.key) || !difference.key.starts_with(key_prefix)) continue;
    conflicts +=
        std::format("\n  {}={}, not {}", difference.key, difference.before, difference.after);
  }
  if (conflicts.empty()) return;
  throw UserError(
      "{} was saved with other settings:{}\nUse those values, or convert it with `baton import` "
      "and no settings.",
      directory.string(), conflicts);
}

void RequireSameArmt(const ArmtConfig& armt, const ModelSpec& spec) {
  if (spec.memory.kind != "armt") return;
  RequireSupportedBackbone(armt, spec.backbone);
  RefuseConflictingSettings(
      armt.path.parent_path(),
      MakeCanonicalArmtConfig({spec.backbone, armt.memory, spec.segment_length}),
      MakeCanonicalArmtConfig(spec));
}

}  // namespace baton
