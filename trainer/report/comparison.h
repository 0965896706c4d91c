// Combines sweeps and runs into the one study that a report shows.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trainer/report/stored_evaluations.h"
#include "trainer/sweep/study.h"

namespace baton {

struct ComparisonSource {
  std::filesystem::path directory;  // Of a sweep or a run.
  std::string name;                 // Unique among the sources.
  EntriesByConditions evaluations;  // Of a run's best weights.
};

struct Comparison {
  Study study;
  // If true, the first axis has the names of the runs, so it identifies a setting by itself.
  bool has_run_axis = false;

  std::string GetSettingName(const StudySetting& setting) const;
};

// With several sources, the first axis names them. The others are the sweeps' axes, and the config
// keys in which the runs differ; runs that differ only in the seed are one setting. Scores share a
// column only if they have the same split and conditions, which then name their evaluation.
Comparison ReadComparison(const std::vector<ComparisonSource>& sources);

// Returns what sets `trial` apart from a finished one, such as "gave up", or "".
std::string DescribeAnomaly(const StudyTrial& trial);

// Returns model.segment if a score of `trial` has a length in segments, and otherwise 0.
int64_t ReadSegmentLength(const StudyTrial& trial);

}  // namespace baton
