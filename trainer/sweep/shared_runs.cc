#include "trainer/sweep/shared_runs.h"

#include <format>
#include <map>

namespace baton {
namespace {

// The state at the end of `stage` of `trial`, through which other trials may pass too.
struct StageEnd {
  const Trial* trial;
  int64_t stage;

  const std::string& signature() const { return trial->stage_signatures[stage].end; }
  double GetThreshold() const { return GetPromotionThreshold(trial->config, stage); }
};

// Returns for each trial the stage ends through which it passes, in order. Within one stage, those
// are the ends of all trials with the same start and a promotion threshold up to its own.
std::vector<std::vector<StageEnd>> ListStageEnds(const std::vector<Trial>& trials) {
  std::map<std::string, std::map<double, StageEnd>> ends;  // By start signature and threshold.
  for (const Trial& trial : trials) {
    for (int64_t stage = 0; stage < trial.config.stage_count(); ++stage) {
      const StageEnd end{&trial, stage};
      ends[trial.stage_signatures[stage].start].try_emplace(end.GetThreshold(), end);
    }
  }
  std::vector<std::vector<StageEnd>> paths;
  for (const Trial& trial : trials) {
    std::vector<StageEnd>& path = paths.emplace_back();
    for (int64_t stage = 0; stage < trial.config.stage_count(); ++stage) {
      const StageSignature& signature = trial.stage_signatures[stage];
      if (signature.is_inherited) continue;
      for (const auto& [threshold, end] : ends[signature.start]) {
        path.push_back(end);
        if (end.signature() == signature.end) break;
      }
    }
  }
  return paths;
}

}  // namespace

std::vector<Trial> InsertSharedRuns(const std::vector<Trial>& trials, ExistingRuns& existing_runs) {
  const std::vector<std::vector<StageEnd>> paths = ListStageEnds(trials);
  std::map<std::string, int> trial_counts;  // By signature.
  for (const std::vector<StageEnd>& path : paths) {
    for (const StageEnd& end : path) ++trial_counts[end.signature()];
  }
  std::vector<Trial> runs;
  std::map<std::string, int> run_indices;  // By the signature of the run's last stage.
  for (auto next_path = paths.begin(); Trial trial : trials) {
    const std::vector<StageEnd>& path = *next_path++;
    for (size_t i = 0; i < path.size(); ++i) {
      const int trial_count = trial_counts[path[i].signature()];
      const bool is_next_shared_by_all =
          i + 1 < path.size() && trial_counts[path[i + 1].signature()] == trial_count;
      if (trial_count < 2 || is_next_shared_by_all) continue;
      const auto [entry, is_new] = run_indices.try_emplace(path[i].signature(), runs.size());
      if (is_new) {
        const Trial& owner = *path[i].trial;
        const int64_t stage_count = path[i].stage + 1;
        runs.push_back({.directory = existing_runs.Resolve(existing_runs.NameDirectory(
                            std::format("shared/{}-stages-", stage_count), owner.config, stage_count)),
                        .config = owner.config,
                        .shared_stage_count = stage_count,
                        .parent_index = trial.parent_index,
                        .stage_signatures = owner.stage_signatures});
      }
      trial.parent_index = entry->second;
    }
    runs.push_back(std::move(trial));
  }
  return runs;
}

}  // namespace baton
