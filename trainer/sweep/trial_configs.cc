#include "trainer/sweep/trial_configs.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "trainer/config/defaults.h"
#include "trainer/config/field.h"
#include "trainer/config/legacy_memory.h"
#include "trainer/config/parse.h"
#include "trainer/sweep/search_points.h"

namespace baton {
namespace {

// If `config` has a subset of the stages of `base`, selects the same subset from each per-stage
// list that is not in `trial_keys`. For example, with base segments [1, 2, 4] and lr [a, b, c], a
// trial with segments [1, 4] gets lr [a, c].
void SelectStages(const Config& base, const std::set<std::string>& trial_keys, Config& config) {
  const std::vector<int64_t>& base_segments = base.curriculum.segments.values;
  if (config.stage_count() == base.stage_count()) return;
  std::vector<size_t> stage_indices;
  for (const int64_t segment_count : config.curriculum.segments.values) {
    if (std::ranges::count(base_segments, segment_count) != 1) return;
    stage_indices.push_back(std::ranges::find(base_segments, segment_count) -
                            base_segments.begin());
  }
  for (const ConfigField& field : BindFields(config)) {
    const std::vector<std::string> values = field.get();
    if (!field.is_per_stage || trial_keys.contains(field.key) ||
        values.size() != base_segments.size())
      continue;
    std::vector<std::string> selected(stage_indices.size());
    std::ranges::transform(stage_indices, selected.begin(),
                           [&](size_t stage) { return values[stage]; });
    field.set(selected);
  }
}

// Clears data.text and data.records in the trials whose tasks do not use them. With
// `rejects_unused`, throws UserError if a path is set and no trial uses it.
void ClearUnusedDataPaths(std::vector<Trial>& trials, bool rejects_unused) {
  for (const auto& [task, path] : {std::pair("text", &DataOptions::text_paths),
                                   std::pair("records", &DataOptions::records_paths)}) {
    const auto uses_path = [&](const Trial& trial) {
      return HasTask(trial.config.data.tasks, task);
    };
    if (rejects_unused && std::ranges::none_of(trials, uses_path)) continue;
    for (Trial& trial : trials) {
      if (!uses_path(trial)) (trial.config.data.*path).clear();
    }
  }
  for (const Trial& trial : trials) CheckDataPathsAreUsed(trial.config);
}

// Clears model.tuning.targets in the trials without LoRA. If no trial uses the key, it stays set,
// so that ResolveDependentDefaults() rejects it.
void ClearUnusedLoraTargets(std::vector<Trial>& trials) {
  const auto uses_targets = [](const Trial& trial) {
    const TuningOptions& tuning = trial.config.model.tuning;
    return tuning.kind == TuningKind::kLora && !tuning.targets.empty();
  };
  if (std::ranges::none_of(trials, uses_targets)) return;
  for (Trial& trial : trials) {
    if (!uses_targets(trial)) trial.config.model.tuning.targets.clear();
  }
}

// Applies `point` to `base`, and adds the keys that it sets to `varied_keys`. Throws UserError if
// two axes set the same key, or if it is in `argument_keys`.
Trial MakeTrial(const Config& base, const SearchPoint& point,
                const std::set<std::string>& argument_keys, std::set<std::string>& varied_keys) {
  Trial trial{.config = base};
  for (const AxisValue& axis_value : point) trial.labels.push_back(axis_value.label);
  try {
    std::set<std::string> assigned_keys = argument_keys;
    for (const AxisValue& axis_value : point) {
      for (const std::string& key : ApplyOverrides(trial.config, axis_value.overrides)) {
        if (!assigned_keys.insert(key).second)
          throw UserError("{} is varied, and also set by an argument or another axis", key);
        varied_keys.insert(key);
      }
    }
    std::erase_if(assigned_keys,
                  [&](const std::string& key) { return argument_keys.contains(key); });
    SelectStages(base, assigned_keys, trial.config);
    CheckStageCounts(trial.config);
  } catch (const UserError& error) {
    throw UserError("the trial {}: {}", JoinStrings(trial.labels, ", "), error.what());
  }
  return trial;
}

// Gives `config` the defaults that `baton train --from` takes from the checkpoint.
void ApplyBranchDefaults(const BranchSource& source, Config& config) {
  const std::optional<int64_t> segment_length = config.model.segment;
  KeepStoredDefaults(source.config, Continuation::kBranch, config);
  // A branch may shorten `auto`, so that another memory fits a pretrained backbone's positions.
  if (!config.model.pretrained.empty()) config.model.segment = segment_length;
}

}  // namespace

std::vector<Trial> MakeTrialConfigs(const TrialSet& trial_set, const Config& base,
                                    const std::set<std::string>& argument_keys,
                                    std::set<std::string>& varied_keys) {
  std::vector<Trial> trials;
  for (const SearchPoint& point : ListSearchPoints(trial_set.spec))
    trials.push_back(MakeTrial(base, point, argument_keys, varied_keys));
  ClearUnusedLoraTargets(trials);
  for (Trial& trial : trials) {
    ResolveDependentDefaults(trial.config);
    if (trial_set.version < SweepVersion::kDependentDefaults) ApplyLegacyDefaults(trial.config);
    if (trial_set.version < SweepVersion::kLoraTargets) ApplyLegacyLoraTargets(trial.config);
    if (trial_set.version < SweepVersion::kMemoryDefaults) ApplyLegacyMemoryDefaults(trial.config);
    if (trial_set.version < SweepVersion::kSeparateDocuments)
      ApplyLegacyJoinedDocuments(trial.config);
  }
  ClearUnusedDataPaths(trials, /*rejects_unused=*/trial_set.version > SweepVersion::kFirst);
  if (trial_set.source) {
    for (Trial& trial : trials) ApplyBranchDefaults(*trial_set.source, trial.config);
  }
  return trials;
}

}  // namespace baton
