#include "trainer/sweep/evaluation_queue.h"

#include <ranges>

#include "trainer/store/run_directory.h"
#include "trainer/sweep/back_off.h"
#include "trainer/sweep/trial_evaluation.h"
#include "trainer/ui/log.h"
#include "trainer/ui/stopwatch.h"

namespace baton {
namespace {

class EvaluationQueue {
 public:
  EvaluationQueue(std::span<const StudyTrial> trials, const Evaluation& evaluation,
                  std::string launch_id)
      : trials_(trials),
        eval_settings_(FormatEvalSettings(evaluation)),
        launch_id_(std::move(launch_id)),
        pending_indices_(std::from_range, std::views::iota(0, static_cast<int>(trials.size()))) {}

  int CountPending() {
    std::erase_if(pending_indices_, [&](int index) { return !IsPending(index); });
    return static_cast<int>(pending_indices_.size());
  }

  // Locks a pending trial and returns its index, or -1 if none remains. Waits for locked trials,
  // since their holder may be running another evaluation.
  int AcquireNext(RankActivity& activity, std::unique_ptr<RunLock>& run_lock) {
    for (const Stopwatch stopwatch; !pending_indices_.empty(); activity.RecordProgress()) {
      for (const int index : std::vector(pending_indices_)) {
        const std::filesystem::path& directory = trials_[index].directory;
        if (IsPending(index)) {
          run_lock = FindLockHolder(directory) ? nullptr : RunLock::TryAcquire(directory);
          if (!run_lock) continue;
          // The previous lock holder may have evaluated the trial in the meantime.
          if (IsPending(index)) return index;
          run_lock.reset();
        }
        std::erase(pending_indices_, index);
      }
      BackOff(stopwatch.seconds());
    }
    return -1;
  }

 private:
  bool IsPending(int index) const {
    const TrialResult result = ReadTrialResult(trials_[index].directory);
    return IsTrained(result) && result.launch_id != launch_id_ &&
           !std::ranges::contains(result.evaluations, eval_settings_,
                                  &CompletedEvaluation::settings);
  }

  std::span<const StudyTrial> trials_;
  std::string eval_settings_, launch_id_;
  std::vector<int> pending_indices_;
};

// Returns the smallest divisor of `world_size` that leaves no group without a trial.
int ChooseGroupSize(int world_size, int trial_count) {
  int group_size = 1;
  while (world_size % group_size != 0 || world_size / group_size > std::max(trial_count, 1))
    ++group_size;
  return group_size;
}

}  // namespace

bool IsTrained(const TrialResult& stored_result) {
  return stored_result.state == TrialState::kFailed
             ? !stored_result.evaluations.empty()
             : stored_result.state != TrialState::kUnfinished;
}

void EvaluateTrials(const World& world, std::span<const StudyTrial> trials,
                    const Evaluation& evaluation, const std::vector<std::string>& settings,
                    const std::string& launch_id) {
  EvaluationQueue queue(trials, evaluation, launch_id);
  const int pending_count =
      std::stoi(world.Broadcast(world.rank() == 0 ? std::to_string(queue.CountPending()) : ""));
  const std::unique_ptr<World> group =
      world.SplitIntoGroups(ChooseGroupSize(world.size(), pending_count));
  const bool is_leader = group->rank() == 0;
  while (true) {
    std::unique_ptr<RunLock> run_lock;
    const int trial_index = std::stoi(group->Broadcast(
        is_leader ? std::to_string(queue.AcquireNext(group->activity(), run_lock)) : ""));
    if (trial_index < 0) break;
    const StudyTrial& trial = trials[trial_index];
    // Only the start and end lines go to the terminal; the trial's messages go to its train.log.
    SetTerminalLogging(is_leader);
    Log("{} starts on rank {}", trial.name, group->communicator().first_rank);
    SetTerminalLogging(false);
    if (is_leader) SetUserLogFile(RunDirectory(trial.directory).log_path());
    const Stopwatch stopwatch;
    TrialResult result = is_leader ? ReadTrialResult(trial.directory) : TrialResult();
    if (result.state != TrialState::kFailed) result.message.clear();
    const std::optional<std::string> error_message =
        group->RunWithErrorPropagation([&](const World& trial_world) {
          EvaluateTrial(trial_world, {&evaluation, 1}, settings, trial.directory, run_lock.get(),
                        result);
        });
    if (!is_leader) continue;
    SetTerminalLogging(true);
    Log("{} {} after {}{}", trial.name, error_message ? "failed" : "was evaluated",
        FormatDuration(stopwatch.seconds()), error_message ? ": " + *error_message : "");
    SetUserLogFile({});
    if (!error_message) continue;
    result.message = *error_message;
    result.launch_id = launch_id;
    run_lock->VerifyHeld();
    WriteTrialResult(trial.directory, result);
  }
  SetTerminalLogging(world.rank() == 0);
  world.Barrier();
}

}  // namespace baton
