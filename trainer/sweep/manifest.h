// sweep.json, which lists a sweep's trials and evaluations.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "trainer/sweep/trial_set.h"

namespace baton {

// The content of sweep.json. It omits shared runs.
struct SweepManifest {
  struct Entry {
    std::string directory;
    std::vector<std::string> labels;  // One per axis.
  };

  struct Evaluation {
    std::string name;         // Score::evaluation.
    std::string description;  // Such as "200 held-out samples a cell, blank memory".
    std::string conditions;   // From DescribeTestConditions().
    bool uses_test_split = false;
    std::string settings;  // From FormatEvalSettings().
    // Empty unless `baton eval SWEEP` added the evaluation, so that no sweep file defines it.
    StoredOptions added_options;
  };

  // Replaces `evaluations`, and derives `title` and `eval_settings` from them.
  void SetEvaluations(std::vector<Evaluation> new_evaluations);

  std::string title;  // Describes all evaluations, for a caption.
  std::vector<std::string> axes;
  std::vector<Entry> trials;
  std::string eval_settings;  // The settings of each evaluation, one per line.
  std::string file_name;      // Of the sweep's config file; empty if unknown.
  SweepVersion version = SweepVersion::kCurrent;
  std::vector<Evaluation> evaluations;
  std::string source_digest;           // Of the weights of --from; empty without.
  bool starts_own_curriculum = false;  // --weights-only.
};

SweepManifest::Evaluation ToManifestEntry(const Evaluation& evaluation);
// Returns the SweepManifest::eval_settings of `spec`.
std::string FormatEvalSettings(const SweepSpec& spec);
// Appends to `spec` the evaluations that `baton eval SWEEP` added, unless it has their names.
void AppendAddedEvaluations(const SweepManifest& manifest, SweepSpec& spec);

// Returns true if `directory` contains sweep.json.
bool IsSweepDirectory(const std::filesystem::path& directory);
SweepManifest ReadSweepManifest(const std::filesystem::path& directory);
SweepManifest MakeSweepManifest(const TrialSet& trial_set);

// Applies `update` to sweep.json, under a lock against other jobs. Throws UserError if that would
// drop existing trials for another sweep file. If results will be dropped from table.csv or
// replaced, renames that file to a backup.
void UpdateSweepManifest(const std::filesystem::path& directory,
                         const std::function<void(SweepManifest&)>& update);
// Creates or updates sweep.json, and keeps its added evaluations. Throws UserError if `directory`
// has a table.csv or metrics.jsonl but no sweep.
void WriteSweepManifest(const std::filesystem::path& directory, const TrialSet& trial_set);

}  // namespace baton
