#include "trainer/sweep/trial_queue.h"

#include "trainer/store/run_directory.h"
#include "trainer/sweep/back_off.h"
#include "trainer/ui/log.h"
#include "trainer/ui/stopwatch.h"

namespace baton {

TrialQueue::TrialQueue(const TrialSet& trial_set, std::filesystem::path directory,
                       std::string launch_id, RankActivity& activity)
    : trial_set_(trial_set),
      directory_(std::move(directory)),
      launch_id_(std::move(launch_id)),
      eval_settings_(FormatEvalSettings(trial_set.spec)),
      activity_(activity),
      halving_(trial_set, directory_),
      has_ended_(trial_set.trials.size()) {}

bool TrialQueue::HasEnded(int trial_index) {
  if (has_ended_[trial_index]) return true;
  const TrialResult result =
      ReadTrialResult(directory_ / trial_set_.trials[trial_index].directory,
                      trial_set_.trials[trial_index].shared_stage_count > 0 ? "" : eval_settings_);
  if (result.state == TrialState::kFailed && result.launch_id == launch_id_) {
    has_ended_[trial_index] = true;
  } else if (goal(trial_index).is_pause()) {
    has_ended_[trial_index] = halving_.FindPausedRun(trial_index).has_value();
  } else {
    has_ended_[trial_index] =
        result.state == TrialState::kFinished || result.state == TrialState::kGaveUp ||
        (result.state == TrialState::kStopped && goal(trial_index).is_stopped);
  }
  return has_ended_[trial_index];
}

bool TrialQueue::IsNeeded(int trial_index) {
  if (HasEnded(trial_index)) return false;
  if (trial_set_.trials[trial_index].shared_stage_count == 0) return true;
  for (int child_index = trial_index + 1; child_index < std::ssize(trial_set_.trials);
       ++child_index) {
    const Trial& candidate = trial_set_.trials[child_index];
    if (candidate.parent_index == trial_index &&
        !RunDirectory(directory_ / candidate.directory).HasStarted() && IsNeeded(child_index))
      return true;
  }
  has_ended_[trial_index] = true;
  return false;
}

int TrialQueue::AcquireNext() {
  for (const Stopwatch stopwatch; !activity_.is_stop_requested(); activity_.RecordProgress()) {
    bool has_locked_trial = false, has_blocked_trial = false;
    for (int trial_index = 0; trial_index < std::ssize(trial_set_.trials); ++trial_index) {
      const int parent_index = trial_set_.trials[trial_index].parent_index;
      const std::filesystem::path directory = directory_ / trial_set_.trials[trial_index].directory;
      if (parent_index >= 0 && !has_ended_[parent_index]) {
        has_blocked_trial = has_blocked_trial || IsNeeded(trial_index);
        continue;
      }
      if (!IsNeeded(trial_index)) continue;
      has_locked_trial = true;
      run_lock_ = FindLockHolder(directory) ? nullptr : RunLock::TryAcquire(directory);
      if (!run_lock_) continue;
      // The previous lock holder may have finished the trial since IsNeeded().
      if (!HasEnded(trial_index)) return trial_index;
      run_lock_.reset();
    }
    if (!halving_.is_last_round() && !has_blocked_trial && !has_locked_trial) {
      LogLine(halving_.StartNextRound());
      has_ended_.assign(has_ended_.size(), false);
      continue;
    }
    // After the heartbeat timeout, the lock of a job that died on another host has expired.
    if (halving_.is_last_round() && !has_blocked_trial &&
        (!has_locked_trial || stopwatch.seconds() > kHeartbeatTimeoutSeconds + 5))
      break;
    BackOff(stopwatch.seconds());
  }
  return -1;
}

void TrialQueue::WriteResult(int trial_index, TrialResult result) const {
  result.launch_id = launch_id_;
  run_lock_->VerifyHeld();
  WriteTrialResult(directory_ / trial_set_.trials[trial_index].directory, result);
}

}  // namespace baton
