// Successive halving: all trials pause at a stage boundary, and only the best settings continue.
//
//   settings   stage 1   stage 2  | stage 3  | stage 4       keep: 0.5, after stages 2 and 3
//      A       ------------------ | -------- | -------
//      B       ------------------ | -------- | stopped
//      C, D    ------------------ | stopped
//
// A decision depends only on the trials' files, so every job computes the same one, whatever the
// order in which the trials ran, and none is stored.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "trainer/sweep/trial_set.h"

namespace baton {

// How far a run is to be trained in the current round.
struct TrialGoal {
  int64_t stage_count = 0;  // 0 for all of its stages.
  bool is_stopped = false;  // The trial then ends and is evaluated, instead of pausing.

  bool is_pause() const { return stage_count > 0 && !is_stopped; }
};

// Returns the segment counts of the stages after which settings are compared, ascending; none
// without sweep.halving. Throws a UserError if the trials lack such stages in common.
std::vector<int64_t> ListHalvingSegmentCounts(const TrialSet& trial_set);

class SuccessiveHalving {
 public:
  // Starts the first round. Without sweep.halving, that is the only one, and has no pauses.
  SuccessiveHalving(const TrialSet& trial_set, std::filesystem::path sweep_directory);

  const TrialGoal& goal(int trial_index) const { return goals_[trial_index]; }
  bool is_last_round() const { return round_index_ == std::ssize(segment_counts_); }
  // Returns the run that has trained a paused trial up to its goal: the trial itself, or an
  // ancestor that shares later stages too. Returns nullopt if there is none yet.
  std::optional<std::filesystem::path> FindPausedRun(int trial_index) const;
  // Stops the worst settings, and returns a line for the log. Requires that every trial has reached
  // its goal or failed.
  std::string StartNextRound();

 private:
  // Sets the goals of the trials that are not stopped, and of the shared runs.
  void SetRoundGoals();

  const TrialSet& trial_set_;
  std::filesystem::path sweep_directory_;
  std::vector<int64_t> segment_counts_;
  int64_t round_index_ = 0;
  std::vector<TrialGoal> goals_;  // Indexed like TrialSet::trials.
};

}  // namespace baton
