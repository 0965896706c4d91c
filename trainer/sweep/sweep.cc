#include "trainer/sweep/sweep.h"

#include <random>

#include "base/environment.h"
#include "base/error.h"
#include "base/strings.h"
#include "trainer/sweep/data_check.h"
#include "trainer/sweep/halving.h"
#include "trainer/sweep/study_files.h"
#include "trainer/sweep/trial_notes.h"
#include "trainer/sweep/trial_runner.h"
#include "trainer/sweep/trial_start.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

TrialSet BuildCheckedTrialSet(const World& world, const SweepRequest& request) {
  TrialSet trial_set =
      BuildTrialSet(request.file, request.overrides, request.output_directory, request.branch);
  if (world.size() % trial_set.spec.ranks_per_trial != 0) {
    throw UserError("sweep.ranks is {}, which doesn't divide the job's {}",
                    trial_set.spec.ranks_per_trial, FormatCount(world.size(), "rank"));
  }
  ListHalvingSegmentCounts(trial_set);  // Rejects unsuitable curricula.
  return trial_set;
}

}  // namespace

bool RunSweep(const World& world, const SweepRequest& request) {
  if (!request.branch.path.empty()) {
    if (world.rank() == 0) {
      BuildCheckedTrialSet(world, request);  // Report usage errors before writing anything.
      PinBranchSource(request.branch.path, request.output_directory);
    }
    world.Barrier();
  }
  TrialSet trial_set = BuildCheckedTrialSet(world, request);
  FilterFormerRuns(world, request.output_directory, trial_set);
  const std::vector<StaleEvaluation> stale_evaluations =
      CheckSweepData(world, trial_set, request.output_directory);
  if (world.rank() == 0) {
    WriteSweepManifest(request.output_directory, trial_set);
    RemoveStaleEvaluations(stale_evaluations);
  }
  const auto trial_count = std::ranges::count(trial_set.trials, 0, &Trial::shared_stage_count);
  Log("{} and {} of shared stages, on {} of {}", FormatCount(trial_count, "trial"),
      FormatCount(std::ssize(trial_set.trials) - trial_count, "run"),
      FormatCount(world.size() / trial_set.spec.ranks_per_trial, "group"),
      FormatCount(trial_set.spec.ranks_per_trial, "rank"));
  for (const std::string& note : ListTrialNotes(trial_set)) LogLine(note);
  if (trial_set.version < SweepVersion::kMemoryDefaults &&
      std::ranges::any_of(
          trial_set.trials,
          [](const Trial& trial) { return !trial.config.model.ignored_memory_layers.empty(); })) {
    Log("warning: armt ignores model.memory.layers in this sweep, which was started with Baton "
        "0.6.0 or earlier; to apply that key, give another --out");
  }
  // All tasks of a Slurm array share one launch_id. They keep the stop file, so that tasks that are
  // still queued also see it.
  const std::string array_job_id = GetEnvironmentVariable("SLURM_ARRAY_JOB_ID");
  const std::string launch_id =
      world.Broadcast(array_job_id.empty() ? std::to_string(std::random_device()()) : array_job_id);
  StopOptions stop_options = request.stop;
  stop_options.keeps_stop_file = !array_job_id.empty();
  const StopListener listener(world, stop_options, request.output_directory);
  RunQueuedTrials(*world.SplitIntoGroups(trial_set.spec.ranks_per_trial), trial_set,
                  request.output_directory, launch_id);
  const bool is_stopped = world.AllReduceAny(world.activity().is_stop_requested());
  SetTerminalLogging(world.rank() == 0);

  const Study study = world.rank() == 0
                          ? PublishSweepResults(request.output_directory,
                                                MakeSweepManifest(trial_set), request.json)
                          : Study();
  std::vector<StudyTrial> failed_trials;
  int64_t unfinished_count = 0;
  for (const StudySetting& setting : study.settings) {
    for (const StudyTrial& trial : setting.trials) {
      const TrialResult& result = trial.result;
      if (result.state == TrialState::kFailed && result.launch_id == launch_id)
        failed_trials.push_back(trial);
      if (result.state == TrialState::kUnfinished) ++unfinished_count;
    }
  }
  if (is_stopped) {
    Log("stopped; the same command resumes{}",
        stop_options.keeps_stop_file && FindStopFile(request.output_directory)
            ? ", once you have removed the stop file"
            : "");
  } else if (!failed_trials.empty()) {
    throw MakeFailedTrialsError(failed_trials);
  } else if (unfinished_count > 0) {
    Log("other jobs still run {}", FormatCount(unfinished_count, "trial"));
  }
  return !is_stopped;
}

std::string ListTrials(const SweepRequest& request) {
  const TrialSet trial_set =
      BuildTrialSet(request.file, request.overrides, request.output_directory, request.branch);
  if (const std::vector<int64_t> counts = ListHalvingSegmentCounts(trial_set); !counts.empty())
    Log("successive halving compares the settings after the stages of {} segments",
        JoinStrings(counts, ", "));
  return FormatTrialList(trial_set, request.output_directory);
}

}  // namespace baton
