#include "trainer/sweep/trained_stages.h"

#include <tuple>

#include "trainer/store/checkpoint_file.h"
#include "trainer/store/metrics_file.h"
#include "trainer/store/run_directory.h"

namespace baton {
namespace {

// Returns true if a run of `config` with the validations of `run` is not promoted before the step
// of `progress`, within that stage.
bool ReachesStep(const Config& config, const RunDirectory& run, const TrainingProgress& progress) {
  bool is_promoted_earlier = false, has_last_validation = false;
  TrainingProgress earlier = progress;
  const auto visit = [&](const MetricsRecord& record) {
    earlier.accuracy = record.exact_match;
    if (record.step == progress.step) has_last_validation = true;
    if (record.stage == progress.stage + 1 && record.step < progress.step)
      is_promoted_earlier = is_promoted_earlier || IsPromoted(config, earlier);
  };
  ReadMetrics(run.metrics_path(), /*after_step=*/0, visit, "validation");
  return has_last_validation && !is_promoted_earlier;
}

// Returns the checkpoint of `run` at `boundary` of `stage`, if `trial` passes through it and the
// best checkpoint as of then still exists.
std::optional<TrainedStages> ReadBoundary(const Trial& trial, const Trial& run,
                                          const std::filesystem::path& sweep_directory,
                                          int64_t stage, StageBoundary boundary) try {
  const RunDirectory directory(sweep_directory / run.directory);
  const std::filesystem::path path = directory.GetBoundaryPath(boundary, stage + 1);
  if (!std::filesystem::exists(path) || !std::filesystem::exists(directory.metrics_path()))
    return std::nullopt;
  TrainedStages stages{run.directory, CheckpointFile(path).ReadProgress().value(), path};
  const bool has_same_end = run.stage_signatures[stage].end == trial.stage_signatures[stage].end;
  if (!has_same_end && !ReachesStep(trial.config, directory, stages.progress)) return std::nullopt;
  const int64_t best_step = stages.progress.best_step;
  if (best_step == 0) return stages;
  for (const std::filesystem::path& best_path :
       {path, directory.GetBoundaryBestPath(boundary, stage + 1), directory.GetStepPath(best_step),
        directory.best_path()}) {
    if (std::filesystem::exists(best_path) &&
        Hdf5Reader(best_path).ReadAttribute("step") == best_step) {
      stages.best_path = best_path;
      return stages;
    }
  }
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;  // The file is damaged, or a running job has just removed it.
}

}  // namespace

bool HasSameDataPaths(const DataOptions& first, const DataOptions& second) {
  const auto get_paths = [](const DataOptions& data) {
    return std::tie(data.stories, data.noise, data.text_paths, data.records_paths, data.fields);
  };
  return get_paths(first) == get_paths(second);
}

std::optional<TrainedStages> FindTrainedStages(const TrialSet& trial_set, const Trial& trial,
                                               const std::filesystem::path& sweep_directory,
                                               int64_t max_stage_count,
                                               const std::set<std::string>& excluded_directories) {
  std::vector<const Trial*> runs;
  runs.reserve(trial_set.trials.size());
  for (const Trial& run : trial_set.trials) runs.push_back(&run);
  for (const Trial& run : trial_set.former_runs) {
    if (HasSameDataPaths(run.config.data, trial.config.data)) runs.push_back(&run);
  }
  // Trials come first, since shared/ may be deleted at any time.
  std::ranges::stable_partition(runs,
                                [](const Trial* run) { return run->shared_stage_count == 0; });
  int64_t stage_count = trial.config.stage_count();
  for (const int64_t limit : {max_stage_count, trial.shared_stage_count}) {
    if (limit > 0) stage_count = std::min(stage_count, limit);
  }
  for (int64_t stage = stage_count - 1; stage >= 0; --stage) {
    std::optional<TrainedStages> latest;
    for (const Trial* run : runs) {
      if (run->directory == trial.directory || stage >= run->config.stage_count() ||
          run->stage_signatures[stage].start != trial.stage_signatures[stage].start ||
          excluded_directories.contains(run->directory))
        continue;
      for (const StageBoundary boundary : {StageBoundary::kEnd, StageBoundary::kPromotion}) {
        std::optional<TrainedStages> stages =
            ReadBoundary(trial, *run, sweep_directory, stage, boundary);
        if (!stages) continue;
        if (IsStageFinalized(trial.config, stages->progress)) return stages;
        if (!latest || latest->progress.step < stages->progress.step) latest = std::move(stages);
      }
    }
    if (latest) return latest;
  }
  return std::nullopt;
}

}  // namespace baton
