// result.json, which records a trial's outcome and its scores.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "trainer/eval/score.h"
#include "trainer/store/run_cost.h"
#include "trainer/sweep/manifest.h"

namespace baton {

enum class TrialState {
  kUnfinished,
  kFinished,
  kGaveUp,   // Training ended early, under curriculum.give_up_below. The trial is still evaluated.
  kStopped,  // Successive halving ended its training. The trial is still evaluated.
  kFailed,
};

// Returns "unfinished", "finished", "gave up", "stopped early" or "failed".
std::string GetStateName(TrialState state);

// An evaluation whose scores a TrialResult holds.
struct CompletedEvaluation {
  std::string name;
  std::string settings;  // From FormatEvalSettings().
  std::string digest;    // From ComputeEvaluationDigest(). Empty in a result of Baton 0.5.0.
};

struct TrialResult {
  // Removes the evaluation `name` and its scores, if there is one.
  void RemoveEvaluation(const std::string& name);

  TrialState state = TrialState::kUnfinished;
  std::string message;    // The latest error of the trial's training or evaluation.
  std::string launch_id;  // Identifies the start of the job that wrote this result.
  int64_t step_count = 0;
  double validation_accuracy = 0;
  std::vector<CompletedEvaluation> evaluations;
  std::vector<Score> scores;
  bool has_diverged = false;
  int64_t trained_stage_count = 0;  // Finished stages; 0 in a result of an earlier release.
  RunCost cost;                     // Unknown in a result of an earlier release.
};

// Reads result.json. Returns an unfinished result if the file is absent or unreadable; it is then
// recomputed from the checkpoints.
//
// Given a SweepManifest::eval_settings, the result has only those evaluations and their scores, in
// that order. If it lacks one, its state is kUnfinished, unless it is kFailed.
TrialResult ReadTrialResult(const std::filesystem::path& trial_directory,
                            const std::string& eval_settings = "");
void WriteTrialResult(const std::filesystem::path& trial_directory, const TrialResult& result);

struct StaleEvaluation {
  std::filesystem::path trial_directory;
  std::string name;
};

// Removes each from its trial's result.json, so that it runs again, and logs how many trials that
// affects.
void RemoveStaleEvaluations(const std::vector<StaleEvaluation>& evaluations);

// `baton status` for a sweep: one line per trial, with its state.
std::string FormatSweepStatus(const std::filesystem::path& directory, bool json);

}  // namespace baton
