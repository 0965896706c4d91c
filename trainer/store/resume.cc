#include "trainer/store/resume.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/strings.h"

namespace baton {

std::vector<ConfigDifference> CheckResumeChanges(const Config& stored, const Config& requested,
                                                 int64_t stage) {
  std::vector<ConfigDifference> changes = CompareConfigs(stored, requested);
  std::string refused_changes;
  for (const ConfigDifference& change : changes) {
    if (change.change_policy == ChangePolicy::kFree) continue;
    if (change.change_policy == ChangePolicy::kLaterStages && change.first_stage > stage) continue;
    refused_changes += "\n  " + change.ToString();
  }
  if (!refused_changes.empty()) {
    throw UserError(
        "the run in this directory cannot resume with another config:{}\n"
        "Restore that, or start a new run with another --out, perhaps --from this one.",
        refused_changes);
  }
  return changes;
}

void RefuseLargerHoldOut(const Config& stored, const Config& requested) {
  const auto has_held_out_split = [](const WeightedTask& task) {
    return IsStoryTask(task.name) || task.name == "text" || task.name == "records";
  };
  // Story tasks share their stories; for example, detect uses those of QA1.
  const auto was_trained = [&](const WeightedTask& task) {
    return has_held_out_split(task) &&
           (HasTask(stored.data.tasks, task.name) ||
            (IsStoryTask(task.name) && HasStoryTask(stored.data.tasks)));
  };
  if (requested.data.held_out_fraction <= stored.data.held_out_fraction ||
      std::ranges::none_of(requested.data.tasks, was_trained))
    return;
  throw UserError(
      "data.held_out = {} would hold out items that this model was trained on; keep it at {} or "
      "less",
      FormatValue(requested.data.held_out_fraction), FormatValue(stored.data.held_out_fraction));
}

bool ShouldContinueCurriculum(const Config& stored, const Config& requested,
                              const TrainingProgress& progress) {
  const auto get_started_stages = [&](const Config& config) {
    return config.curriculum.segments.values | std::views::take(progress.stage + 1);
  };
  const auto changes_memory = [](const ConfigDifference& change) {
    return change.change_policy == ChangePolicy::kModel && change.key.starts_with("model.memory.");
  };
  return std::ranges::none_of(CompareConfigs(stored, requested), changes_memory) &&
         stored.data.tasks == requested.data.tasks &&
         std::ranges::equal(get_started_stages(stored), get_started_stages(requested)) &&
         !IsRunFinished(requested, progress);
}

bool CanKeepValidationScores(const std::vector<ConfigDifference>& changes, int64_t stage) {
  const std::set<std::string> invalidating_keys = {"curriculum.tasks", "curriculum.symbols",
                                                   "curriculum.validate_samples"};
  return std::ranges::none_of(changes, [&](const ConfigDifference& change) {
    return change.first_stage <= stage && change.key != "data.cache" &&
           (invalidating_keys.contains(change.key) || change.key.starts_with("data.") ||
            change.key.starts_with("model."));
  });
}

bool CanKeepResolvedConfig(const std::vector<ConfigDifference>& changes) {
  const std::set<std::string> invalidating_keys = {"device",
                                                   "precision",
                                                   "cuda_graphs",
                                                   "train.replay",
                                                   "train.micro_batch",
                                                   "curriculum.segments",
                                                   "train.batch",
                                                   "train.bptt",
                                                   "model.segment",
                                                   "model.dropout",
                                                   "train.replay_layers",
                                                   "train.offload",
                                                   "train.freeze_backbone"};
  return std::ranges::none_of(changes, [&](const ConfigDifference& change) {
    return invalidating_keys.contains(change.key) || change.key.starts_with("dist.");
  });
}

}  // namespace baton
