#include "trainer/config/defaults.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "trainer/config/enums.h"
#include "trainer/config/field.h"
#include "trainer/config/inherited_keys.h"
#include "trainer/config/legacy_memory.h"
#include "trainer/config/parse.h"
#include "trainer/config/path_mix.h"

namespace baton {
namespace {

using Texts = std::vector<std::string>;

// What train.lr = auto meant with a frozen backbone in Baton 0.5.0.
constexpr double kLegacyFrozenLearningRate = 1e-5;

// Returns the default of `key` in Baton 0.5.0 if it differs from this release's, or an empty list.
Texts GetLegacyDefault(const std::string& key) {
  static const std::map<std::string, std::string> defaults = {{"curriculum.promote_at", "0.98"},
                                                              {"data.separators", "space"},
                                                              {"data.tasks", "qa1"},
                                                              {"data.version", "1"},
                                                              {"data.special_tokens", "control"},
                                                              {"eval.max_answer", "20"},
                                                              {"model.memory.rescale", "false"},
                                                              {"model.segment", "512"},
                                                              {"train.warmup", "0.1"}};
  const auto entry = defaults.find(key);
  return entry != defaults.end() ? Texts{entry->second} : Texts{};
}

void ApplyLegacyFrozenLearningRate(Config& config) {
  for (std::optional<double>& learning_rate : config.train.lr.values)
    learning_rate = learning_rate.value_or(kLegacyFrozenLearningRate);
}

bool GetDefaultRescale(const Config& config) {
  return config.model.tuning.kind != TuningKind::kFull && config.model.memory.HasKind("rmt");
}

// Returns true if both read one corpus, as noise or as text.
bool SharesCorpus(const DataOptions& first, const DataOptions& second) {
  const auto is_in_second = [&](const std::string& path) {
    return path != kBuiltin &&
           (path == second.noise ||
            std::ranges::contains(second.text_paths, path, &WeightedPath::path));
  };
  return is_in_second(first.noise) ||
         std::ranges::any_of(first.text_paths, is_in_second, &WeightedPath::path);
}

}  // namespace

std::vector<std::string> GetLegacyLoraTargets() { return {"qkv"}; }

void ApplyLegacyLoraTargets(Config& config) {
  if (config.model.tuning.kind == TuningKind::kLora &&
      !config.explicit_keys.contains("model.tuning.targets"))
    config.model.tuning.targets = GetLegacyLoraTargets();
}

void ApplyLegacyJoinedDocuments(Config& config) {
  if (!config.explicit_keys.contains("data.join_documents")) config.data.joins_documents = true;
}

void ResolveDependentDefaults(Config& config) {
  const TuningOptions& tuning = config.model.tuning;
  if (tuning.kind != TuningKind::kLora && !tuning.targets.empty()) {
    throw UserError(
        "model.tuning.targets is {}, but model.tuning.kind = {} would ignore it; set "
        "model.tuning.kind=lora, or model.tuning.targets=all",
        JoinStrings(tuning.targets, ","), GetEnumName(tuning.kind));
  }
  DataOptions& data = config.data;
  if (!config.explicit_keys.contains("data.tasks") &&
      !(data.text_paths.empty() && data.records_paths.empty())) {
    data.tasks.clear();
    if (!data.text_paths.empty()) data.tasks.push_back({"text"});
    if (!data.records_paths.empty()) data.tasks.push_back({"records"});
  }
  if (data.version == 1) ApplyLegacyJoinedDocuments(config);
  if (!config.explicit_keys.contains("model.memory.rescale"))
    config.model.memory.rescales_memory = GetDefaultRescale(config);
}

void CheckDataPathsAreUsed(const Config& config, const Config* stored) {
  const auto check_path_is_used = [&](const char* task, PathMix DataOptions::* member) {
    const PathMix& paths = config.data.*member;
    if (paths.empty() || HasTask(config.data.tasks, task) ||
        (stored != nullptr && stored->data.*member == paths))
      return;
    throw UserError(
        "data.{0} is {1}, but the tasks are {2}, so nothing would read it; set data.tasks={0}, or "
        "data.tasks={2},{0} for both",
        task, JoinStrings(FormatPathMix(paths), ", "), FormatTasks(config.data.tasks));
  };
  check_path_is_used("text", &DataOptions::text_paths);
  check_path_is_used("records", &DataOptions::records_paths);
}

void ApplyLegacyDefaults(Config& config) {
  for (const ConfigField& field : BindFields(config)) {
    const Texts legacy_default = GetLegacyDefault(field.key);
    if (!legacy_default.empty() && !config.explicit_keys.contains(field.key))
      field.set(legacy_default);
  }
  if (config.model.tuning.kind != TuningKind::kFull) ApplyLegacyFrozenLearningRate(config);
}

Config ParseStoredConfig(const std::string& yaml, const std::string& source_name) {
  Config config = ParseConfig(yaml, source_name);
  if (!config.explicit_keys.contains("data.version")) ApplyLegacyDefaults(config);
  ApplyLegacyLoraTargets(config);
  ApplyLegacyJoinedDocuments(config);
  if (!config.explicit_keys.contains("model.memory.sink")) ApplyLegacyMemoryDefaults(config);
  return config;
}

void KeepStoredDefaults(const Config& stored, Continuation continuation, Config& requested) {
  if (continuation == Continuation::kBranch) InheritModelKeys(stored, requested);
  if (requested.model.segment == kAuto) requested.model.segment = stored.model.segment;
  MemoryOptions& memory = requested.model.memory;
  const bool keeps_memory =
      continuation == Continuation::kResume || memory.kind == stored.model.memory.kind;
  if (!requested.explicit_keys.contains("model.memory.rescale")) {
    memory.rescales_memory =
        keeps_memory || (memory.HasKind("rmt") && stored.model.memory.HasKind("rmt"))
            ? stored.model.memory.rescales_memory
            : GetDefaultRescale(requested);
  }
  if (stored.model.tuning.targets == GetLegacyLoraTargets()) ApplyLegacyLoraTargets(requested);
  if (keeps_memory) KeepLegacyMemoryDefaults(stored, requested);
  // Another data.version or data.join_documents could move the parent's training text into the
  // test or validation split.
  const bool keeps_splits =
      continuation == Continuation::kResume || SharesCorpus(stored.data, requested.data);
  if (stored.data.joins_documents && (keeps_splits || !HasTask(requested.data.tasks, "text")))
    ApplyLegacyJoinedDocuments(requested);
  if (continuation == Continuation::kBranch) {
    if (keeps_splits && !requested.explicit_keys.contains("data.version"))
      requested.data.version = stored.data.version;
    return;
  }
  Config stored_copy = stored;
  const std::vector<ConfigField> stored_fields = BindFields(stored_copy);
  for (auto stored_field = stored_fields.begin();
       const ConfigField& field : BindFields(requested)) {
    const Texts value = (stored_field++)->get();
    if (!requested.explicit_keys.contains(field.key) && value == GetLegacyDefault(field.key))
      field.set(value);
  }
  if (stored.model.tuning.kind != TuningKind::kFull &&
      std::ranges::contains(stored.train.lr.values, std::optional(kLegacyFrozenLearningRate)) &&
      !std::ranges::contains(stored.train.lr.values, std::optional<double>(kAuto)))
    ApplyLegacyFrozenLearningRate(requested);
}

}  // namespace baton
