// Searches a sweep directory for a checkpoint that a trial would write itself.
#pragma once

#include "trainer/sweep/trial_set.h"

namespace baton {

// A checkpoint of another run at a stage boundary.
struct TrainedStages {
  std::string directory;  // Of that run, relative to the sweep directory.
  TrainingProgress progress;
  std::filesystem::path checkpoint_path;
  std::filesystem::path best_path;  // That of progress.best_step; empty if there is no best step.
};

// Returns the latest such checkpoint for `trial`, from any run of `trial_set`, including its former
// runs, that is not in `excluded_directories`. A positive `max_stage_count` limits its stage. It
// may lie inside a stage of `trial`, if the other run has a lower promotion threshold.
std::optional<TrainedStages> FindTrainedStages(
    const TrialSet& trial_set, const Trial& trial, const std::filesystem::path& sweep_directory,
    int64_t max_stage_count, const std::set<std::string>& excluded_directories = {});

// Signatures omit the data's paths, so a former run suits only the trials for which this holds.
bool HasSameDataPaths(const DataOptions& first, const DataOptions& second);

}  // namespace baton
