#include "trainer/config/describe.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <format>
#include <regex>

#include "base/digest.h"
#include "base/strings.h"
#include "trainer/config/defaults.h"
#include "trainer/config/legacy_memory.h"

namespace baton {

std::string FormatFieldValue(const ConfigField& field) {
  const std::vector<std::string> texts = field.get();
  if (texts.size() != 1) return std::format("[{}]", JoinStrings(texts, ", "));
  return texts[0].empty() ? "\"\"" : texts[0];
}

namespace {

// Returns the field's value for each stage, repeating a single value.
std::vector<std::string> GetStageValues(const ConfigField& field, const Config& config) {
  std::vector<std::string> texts = field.get();
  if (texts.size() == 1) texts.resize(config.stage_count(), std::string(texts[0]));
  return texts;
}

// Writes 1e-05 as 1.0e-05, since YAML 1.1 parsers such as PyYAML read the former as a string.
std::vector<std::string> GetYamlTexts(const ConfigField& field) {
  static const std::regex exponent_pattern(R"(^(-?\d)(e[-+]\d+)$)");
  std::vector<std::string> texts = field.get();
  for (std::string& text : texts) {
    if (text.size() < 10 && field.expected_values.starts_with("a number"))
      text = std::regex_replace(text, exponent_pattern, "$1.0$2");
  }
  return texts;
}

// Returns the values for which an omitted key stands in a signature or a digest of `config`: the
// defaults, except where a release that lacked the key behaved differently.
Config MakeImpliedConfig(const Config& config) {
  Config implied;
  // Without the task `text`, data.join_documents has no effect and is always omitted.
  implied.data.joins_documents = HasTask(config.data.tasks, "text") || config.data.joins_documents;
  implied.model.memory = MakeImpliedMemoryOptions(config.model.memory);
  if (config.model.tuning.kind == TuningKind::kLora)
    implied.model.tuning.targets = GetLegacyLoraTargets();
  return implied;
}

std::string FormatFieldsAsYaml(const std::vector<ConfigField>& fields) {
  YAML::Node root(YAML::NodeType::Map);
  for (const ConfigField& field : fields) {
    YAML::Node node = root;
    for (const std::string_view name : SplitString(field.key, '.'))
      node.reset(node[std::string(name)]);
    // A scalar with a comma would be read as one value for each stage.
    if (const std::vector<std::string> texts = GetYamlTexts(field);
        texts.size() == 1 && (!field.is_per_stage || texts[0].find(',') == std::string::npos)) {
      node = texts[0];
    } else {
      node = texts;
      node.SetStyle(YAML::EmitterStyle::Flow);
    }
  }
  return YAML::Dump(root) + "\n";
}

}  // namespace

std::string ToYaml(Config config) { return FormatFieldsAsYaml(BindStoredFields(config)); }

std::string ToDigestYaml(Config config) {
  // Every new key belongs here, unless a memory declares it; a test counts the others.
  constexpr std::array kAddedKeys = {"data.haystack",
                                     "data.needles",
                                     "data.key_type",
                                     "data.value_type",
                                     "data.chains",
                                     "data.hops",
                                     "data.chat_template",
                                     "data.join_documents",
                                     "data.key_symbols",
                                     "data.value_symbols",
                                     "dist.shard_weights",
                                     "model.memory.sink",
                                     "model.memory.window",
                                     "model.tuning.targets",
                                     "train.freeze_backbone",
                                     "train.memory_lr",
                                     "train.offload",
                                     "train.replay_layers",
                                     "curriculum.validate_lengths"};
  NormalizeMemoryForDigest(config);
  Config implied = MakeImpliedConfig(config);
  const std::vector<ConfigField> implied_fields = BindFields(implied);
  std::vector<ConfigField> fields = BindStoredFields(config);
  std::erase_if(fields, [&](const ConfigField& field) {
    return (std::ranges::contains(kAddedKeys, field.key) || field.key.starts_with("data.fields.") ||
            !field.memory_kinds.empty()) &&
           field.get() == std::ranges::find(implied_fields, field.key, &ConfigField::key)->get();
  });
  return FormatFieldsAsYaml(fields);
}

std::string FormatConfigReference() {
  Config defaults;
  std::string table = "| Key | Default | Meaning | Values | On resume |\n|---|---|---|---|---|\n";
  for (const ConfigField& field : BindFields(defaults)) {
    const char* resume_policy = field.change_policy == ChangePolicy::kFree ? "may change"
                                : field.change_policy == ChangePolicy::kLaterStages
                                    ? "later stages may change"
                                    : "fixed";
    table += std::format("| `{}` | `{}` | {} | {} | {} |\n", field.key, FormatFieldValue(field),
                         field.help, field.expected_values, resume_policy);
  }
  return table;
}

bool IsEnvironmentKey(const std::string& key) {
  constexpr std::array kKeys = {"device",       "cuda_graphs",        "data.cache",
                                "data.noise",   "data.records",       "data.stories",
                                "data.text",    "train.micro_batch",  "train.offload",
                                "train.replay", "train.replay_layers"};
  return std::ranges::contains(kKeys, key) || key.starts_with("data.fields.") ||
         key == "curriculum.validate_lengths" || key.starts_with("dist.") ||
         key.starts_with("checkpoint.") || key.starts_with("eval.");
}

bool IsTrainingOnlyKey(const std::string& key) {
  constexpr std::array kKeys = {"seed", "model.dropout", "data.margin", "data.retellings",
                                "data.separators"};
  return std::ranges::contains(kKeys, key) || key.starts_with("curriculum.") ||
         key.starts_with("checkpoint.") ||
         (key.starts_with("train.") && key != "train.deterministic");
}

std::vector<std::string> GetEvaluationSettings(Config config) {
  std::vector<std::string> settings;
  for (const ConfigField& field : BindFields(config)) {
    if (IsEnvironmentKey(field.key) && !IsTrainingOnlyKey(field.key))
      settings.push_back(field.key + "=" + FormatFieldValue(field));
  }
  return settings;
}

std::vector<std::string> ComputeStageSignatures(Config config,
                                                const std::set<std::string>& extra_keys) {
  NormalizeMemoryForDigest(config);
  Config defaults = MakeImpliedConfig(config);
  const std::vector<ConfigField> default_fields = BindFields(defaults);
  std::vector<std::string> signatures(config.stage_count());
  for (auto next_default = default_fields.begin(); const ConfigField& field : BindFields(config)) {
    const ConfigField& default_field = *next_default++;
    const std::string& key = field.key;
    if (!field.IsUsedBy(config) || (!extra_keys.contains(key) && IsEnvironmentKey(key))) continue;
    // Default values are omitted, so that a key that a later release adds changes no signature.
    const std::vector<std::string> default_texts = default_field.get();
    for (size_t stage = 0; const std::string& value : GetStageValues(field, config)) {
      if (default_texts.size() > 1 || value != default_texts[0])
        signatures[stage] += std::format("{}={}\n", key, value);
      ++stage;
    }
  }
  // With promote_at = auto, the last stage never ends early, unlike the same stage in a longer run.
  if (config.curriculum.promote_at[signatures.size() - 1] == kAuto)
    signatures.back() += "last stage\n";
  for (size_t stage = 1; stage < signatures.size(); ++stage)
    signatures[stage] = Digest().Update(signatures[stage - 1]).FinalizeHex() + signatures[stage];
  return signatures;
}

std::string ConfigDifference::ToString() const {
  return std::format("{} was {} and is now {}", key, before, after);
}

std::vector<ConfigDifference> CompareConfigs(Config before, Config after) {
  const std::vector<ConfigField> old_fields = BindFields(before);
  const std::vector<ConfigField> new_fields = BindFields(after);
  std::vector<ConfigDifference> differences;
  for (size_t i = 0; i < old_fields.size(); ++i) {
    const ConfigField& old_field = old_fields[i];
    const ConfigField& new_field = new_fields[i];
    if (!old_field.IsUsedBy(before) || !new_field.IsUsedBy(after) ||
        old_field.get() == new_field.get())
      continue;
    const std::vector<std::string> old_values = GetStageValues(old_field, before);
    const auto first_mismatch =
        std::ranges::mismatch(old_values, GetStageValues(new_field, after)).in1;
    differences.push_back({new_field.key, FormatFieldValue(old_field), FormatFieldValue(new_field),
                           new_field.change_policy, first_mismatch - old_values.begin()});
  }
  return differences;
}

}  // namespace baton
