#include "trainer/sweep/trial_runner.h"

#include <nlohmann/json.hpp>

#include "base/logging.h"
#include "trainer/config/describe.h"
#include "trainer/store/checkpoint_file.h"
#include "trainer/store/run_directory.h"
#include "trainer/sweep/trial_evaluation.h"
#include "trainer/sweep/trial_queue.h"
#include "trainer/sweep/trial_start.h"
#include "trainer/train.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Returns the result of a run that has been trained up to `goal`, without its evaluation.
TrialResult DescribeTraining(const Trial& trial, const TrialGoal& goal, const RunDirectory& run) {
  const TrainingProgress progress =
      CheckpointFile(run.FindNewestValidCheckpoint().value()).ReadProgress().value();
  TrialResult result;
  result.trained_stage_count = progress.stage + 1;
  result.step_count = progress.step;
  result.cost = ReadRunCost(run);
  result.validation_accuracy = progress.best_score;
  result.has_diverged = progress.HasDiverged();
  if (trial.shared_stage_count == 0 && HasGivenUp(trial.config, progress)) {
    result.state = TrialState::kGaveUp;
  } else if (goal.stage_count == 0 || IsRunFinished(trial.config, progress)) {
    result.state = TrialState::kFinished;
  } else if (goal.is_stopped) {
    result.state = TrialState::kStopped;
  }
  return result;
}

// Collective over `group`. Trains `trial` up to `goal`, and evaluates it if it has then ended and
// is no shared run. `run_lock` is null except on the group's rank 0, and only that rank's result is
// complete. Returns nullopt after a stop request.
std::optional<TrialResult> RunTrial(const World& group, const TrialSet& trial_set,
                                    const Trial& trial, const TrialGoal& goal,
                                    const fs::path& sweep_directory, const RunLock* run_lock) try {
  const RunDirectory run(sweep_directory / trial.directory);
  const int64_t max_stage_count =
      goal.stage_count > 0 ? goal.stage_count : trial.shared_stage_count;
  if (run_lock != nullptr) {
    // A stopped trial that trains on loses the scores of its earlier weights.
    if (const TrialResult stored = ReadTrialResult(run.root());
        stored.state == TrialState::kStopped && !goal.is_stopped)
      WriteTrialResult(run.root(), {.trained_stage_count = stored.trained_stage_count});
    CopyTrainedStages(trial_set, trial, sweep_directory, max_stage_count);
  }
  if (!RunTraining(
          group, trial.config,
          {.output_directory = run.root(),
           .branch_source = trial_set.branch_source(),
           .max_stage_count = max_stage_count,
           .starts_own_curriculum = trial_set.source && trial_set.source->starts_own_curriculum},
          run_lock))
    return std::nullopt;
  TrialResult result = run_lock != nullptr ? DescribeTraining(trial, goal, run) : TrialResult();
  // The all-reduce also waits until rank 0 has written the last checkpoint.
  if (group.AllReduceAny(trial.shared_stage_count == 0 && result.state != TrialState::kUnfinished))
    EvaluateTrial(group, trial_set.spec.evaluations, GetEvaluationSettings(trial.config),
                  run.root(), run_lock, result);
  return result;
} catch (const StopRequestedError&) {
  return std::nullopt;
}

// Replaces the backbone file of the finished `trial` with a hard link to an equal one of another
// trial. That only saves disk space, so an error is not fatal.
void HardLinkBackboneFile(const TrialSet& trial_set, const Trial& trial,
                          const fs::path& sweep_directory) try {
  const RunDirectory run_directory(sweep_directory / trial.directory);
  for (const Trial& other : trial_set.trials) {
    if (&other != &trial &&
        run_directory.TryHardLinkBackboneFile(RunDirectory(sweep_directory / other.directory)))
      return;
  }
} catch (const std::exception& error) {
  LogWarning("{} keeps its own backbone file: {}", trial.directory, error.what());
}

// Collective over `group`. Its rank 0 acquires the next run from `queue`. Returns the run's index
// and goal on all ranks, or a negative index if none remains.
std::pair<int, TrialGoal> AcquireTrial(const World& group, TrialQueue& queue) {
  nlohmann::json message;
  if (group.rank() == 0) {
    // Every group makes the decisions of successive halving, and the first one logs them.
    SetTerminalLogging(group.communicator().first_rank == 0);
    const int trial_index = queue.AcquireNext();
    const TrialGoal goal = trial_index < 0 ? TrialGoal() : queue.goal(trial_index);
    message = {trial_index, goal.stage_count, goal.is_stopped};
  }
  message = nlohmann::json::parse(group.Broadcast(message.dump()));
  return {message[0], {message[1], message[2]}};
}

}  // namespace

void RunQueuedTrials(World& group, const TrialSet& trial_set, const fs::path& sweep_directory,
                     const std::string& launch_id) {
  const bool is_leader = group.rank() == 0;
  TrialQueue queue(trial_set, sweep_directory, launch_id, group.activity());
  while (true) {
    const auto [trial_index, goal] = AcquireTrial(group, queue);
    if (trial_index < 0) return;
    VLOG(1) << "starting sweep trial_index=" << trial_index << " launch_id=" << launch_id;
    const Trial& trial = trial_set.trials[trial_index];
    // Only the start and end lines go to the terminal; the trial's messages go to its train.log.
    SetTerminalLogging(is_leader);
    Log("{} starts on rank {}{}", trial.directory, group.communicator().first_rank,
        is_leader ? DescribeTrialStart(trial_set, trial, sweep_directory, goal.stage_count) : "");
    SetTerminalLogging(false);
    const Stopwatch stopwatch;
    std::optional<TrialResult> result;
    const std::optional<std::string> error_message =
        group.RunWithErrorPropagation([&](const World& trial_world) {
          result = RunTrial(trial_world, trial_set, trial, goal, sweep_directory,
                            is_leader ? &queue.run_lock() : nullptr);
        });
    group.SetLogFile("");
    CloseRankLog();
    if (!is_leader) continue;
    if (error_message) {
      // The trial keeps its finished evaluations and, for successive halving, its finished stages.
      result = ReadTrialResult(sweep_directory / trial.directory);
      result->state = TrialState::kFailed;
      result->message = *error_message;
    }
    SetTerminalLogging(true);
    Log("{} {} after {}{}", trial.directory,
        !result                                    ? "stopped"
        : result->state == TrialState::kUnfinished ? "paused"
                                                   : GetStateName(result->state),
        FormatDuration(stopwatch.seconds()), error_message ? ": " + *error_message : "");
    SetUserLogFile({});
    // The result comes first, since the job may be killed while it verifies a large backbone file.
    if (result) queue.WriteResult(trial_index, *result);
    if (result && !error_message) HardLinkBackboneFile(trial_set, trial, sweep_directory);
    queue.ReleaseLock();
  }
}

}  // namespace baton
