#include "trainer/sweep/trial_start.h"

#include <format>
#include <functional>

#include "base/paths.h"
#include "trainer/store/run_copy.h"
#include "trainer/sweep/trained_stages.h"
#include "trainer/sweep/trial_notes.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

std::string DescribeTrainedStages(const Trial& trial, const TrainedStages& stages) {
  return std::format("{} {} stage {} (step {})",
                     std::filesystem::path(stages.directory).filename().string(),
                     IsStageFinalized(trial.config, stages.progress) ? "after" : "in",
                     stages.progress.stage + 1, stages.progress.step);
}

std::string DescribeBranchStart(const TrialSet& trial_set) {
  return trial_set.source ? ", from " + trial_set.branch_source().string() : "";
}

}  // namespace

void CopyTrainedStages(const TrialSet& trial_set, const Trial& trial,
                       const std::filesystem::path& sweep_directory, int64_t max_stage_count) {
  const RunDirectory run(sweep_directory / trial.directory);
  SetUserLogFile(run.log_path());
  CreateDirectories(run.boundary_directory());
  // A copy has no record of its own, and a moved sweep has an outdated one.
  if (trial_set.source) run.RecordBranchSource(trial_set.branch_source());
  for (std::set<std::string> excluded_directories; !run.HasStarted();) {
    const std::optional<TrainedStages> stages =
        FindTrainedStages(trial_set, trial, sweep_directory, max_stage_count, excluded_directories);
    if (!stages) return;
    try {
      CopyRun(RunDirectory(sweep_directory / stages->directory), stages->checkpoint_path,
              stages->best_path, trial.config, run);
      Log("continuing from {}", DescribeTrainedStages(trial, *stages));
    } catch (const std::exception& error) {
      LogWarning("cannot continue from {}: {}", stages->directory, error.what());
      excluded_directories.insert(stages->directory);
    }
  }
}

std::string DescribeTrialStart(const TrialSet& trial_set, const Trial& trial,
                               const std::filesystem::path& sweep_directory,
                               int64_t max_stage_count) {
  if (RunDirectory(sweep_directory / trial.directory).HasStarted()) return "";
  const auto stages = FindTrainedStages(trial_set, trial, sweep_directory, max_stage_count);
  return stages ? ", from " + DescribeTrainedStages(trial, *stages)
                : DescribeBranchStart(trial_set);
}

std::string FormatTrialList(const TrialSet& trial_set,
                            const std::filesystem::path& sweep_directory) {
  const auto has_started = [&](const Trial& run) {
    return !sweep_directory.empty() && RunDirectory(sweep_directory / run.directory).HasStarted();
  };
  // Searching only these keeps the list linear in the number of new trials.
  TrialSet started_runs = trial_set;
  std::erase_if(started_runs.trials, std::not_fn(has_started));
  std::string text;
  for (const Trial& trial : trial_set.trials) {
    const Trial* parent = trial.parent_index < 0 ? nullptr : &trial_set.trials[trial.parent_index];
    text += trial.directory;
    if (has_started(trial)) {
      text += "\n";
      continue;
    }
    const std::optional<TrainedStages> stages =
        FindTrainedStages(started_runs, trial, sweep_directory, /*max_stage_count=*/0);
    if (stages && (parent == nullptr || stages->progress.stage + 1 >= parent->shared_stage_count)) {
      text += ", from " + DescribeTrainedStages(trial, *stages);
    } else {
      text += parent != nullptr ? ", from " + parent->directory : DescribeBranchStart(trial_set);
    }
    text += "\n";
  }
  for (const std::string& line : ListTrialNotes(trial_set)) text += line + "\n";
  return text;
}

}  // namespace baton
