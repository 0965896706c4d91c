// The results of a sweep, or of several runs, by setting: statistics over seeds, costs and a
// ranking. Tables and reports render it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "trainer/store/run_cost.h"
#include "trainer/sweep/results.h"
#include "trainer/sweep/statistics.h"

namespace baton {

struct StudyTrial {
  std::string name;                 // Such as "trials/8-seed1-1a2b3c4d".
  std::filesystem::path directory;  // Its run directory.
  std::vector<std::string> labels;  // One per axis.
  std::optional<int64_t> seed;
  TrialResult result;
  RunCost cost;
};

// Returns the trial's state, such as "finished" or "stopped after stage 2".
std::string DescribeOutcome(const TrialResult& result);

// Returns the error that ends a command, with the first line of each trial's message.
UserError MakeFailedTrialsError(const std::vector<StudyTrial>& failed_trials);

// Score::task of the mean over the tasks of one length.
inline constexpr const char* kMeanTask = "mean";

// A quantity of each trial.
struct StudyColumn {
  std::string name;
  // For a score, its fields other than `value`.
  std::optional<Score> score;
};

// The columns that are neither scores nor costs (run_cost.h).
inline constexpr const char* kRankingColumn = "score";
inline constexpr const char* kStepsColumn = "steps";
inline constexpr const char* kValidationColumn = "validation";

// The trials that have the same labels.
struct StudySetting {
  std::vector<std::string> labels;
  std::vector<StudyTrial> trials;
  int64_t scored_seed_count = 0;
  std::map<std::string, Statistics> statistics;  // By column name, over the scored trials.
  std::string note;                              // Such as "1 failed".
  // By kRankingColumn, from 1; 0 without that score. With every setting anywhere in its interval,
  // the rank is between `best_rank` and `worst_rank`.
  int64_t rank = 0, best_rank = 0, worst_rank = 0;
};

struct StudyEvaluation {
  std::string name;         // Score::evaluation.
  std::string description;  // Such as "100 held-out samples a cell, blank memory".
};

struct Study {
  std::string title;  // Describes the evaluations, such as "100 held-out samples a cell".
  std::vector<std::string> axes;
  std::vector<StudyEvaluation> evaluations;  // Those with scores.
  std::vector<StudyColumn> columns;          // Including the scores by depth and by group.
  std::vector<StudySetting> settings;        // In order of first appearance.
  // kRankingColumn is a trial's mean over these columns, which all have `ranking_metric`.
  std::vector<std::string> ranked_columns;
  Metric ranking_metric = Metric::kExactMatch;
};

// Groups `trials` by their labels. The study has `evaluations` first, and then those that only the
// trials name, with `title` as their description. The first of all ranks the settings.
Study MakeStudy(std::string title, std::vector<std::string> axes, std::vector<StudyTrial> trials,
                std::vector<StudyEvaluation> evaluations = {});

// Reads the trials that `manifest` lists in the sweep `directory`.
std::vector<StudyTrial> ReadStudyTrials(const std::filesystem::path& directory,
                                        const SweepManifest& manifest);
Study ReadStudy(const std::filesystem::path& directory, const SweepManifest& manifest);

// Returns the value of each of the study's columns that `trial` has, by name. It is empty unless
// the trial has been scored.
std::map<std::string, double> GetTrialValues(const Study& study, const StudyTrial& trial);

}  // namespace baton
