// A work queue of a sweep's trials. Its only state is the result files and run locks in the sweep
// directory, so the groups of one job, the tasks of a Slurm array and separate jobs can all share
// it.
#pragma once

#include "dist/comm/rank_activity.h"
#include "trainer/store/run_lock.h"
#include "trainer/sweep/halving.h"
#include "trainer/sweep/results.h"

namespace baton {

class TrialQueue {
 public:
  // A failed trial is retried by a queue with a different `launch_id`.
  TrialQueue(const TrialSet& trial_set, std::filesystem::path directory, std::string launch_id,
             RankActivity& activity);

  // Locks the next runnable trial and returns its index. Returns -1 after a stop request, or if all
  // remaining trials are locked by live jobs. Blocks while a remaining trial depends on a shared
  // run that another job is training, or on a round of successive halving.
  int AcquireNext();
  const TrialGoal& goal(int trial_index) const { return halving_.goal(trial_index); }
  // The lock of the acquired trial.
  const RunLock& run_lock() const { return *run_lock_; }
  // Records the result of the acquired trial.
  void WriteResult(int trial_index, TrialResult result) const;
  void ReleaseLock() { run_lock_.reset(); }

 private:
  // Returns true if the trial has reached its goal, or has failed under this `launch_id_`.
  bool HasEnded(int trial_index);
  // Returns true if the trial has not ended. A shared run is needed only while one of its children
  // is needed and has no checkpoint of its own.
  bool IsNeeded(int trial_index);

  const TrialSet& trial_set_;
  std::filesystem::path directory_;
  std::string launch_id_;
  std::string eval_settings_;
  RankActivity& activity_;
  SuccessiveHalving halving_;
  std::vector<bool> has_ended_;  // In the current round.
  std::unique_ptr<RunLock> run_lock_;
};

}  // namespace baton
