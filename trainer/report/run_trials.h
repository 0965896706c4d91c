// Presents plain runs as the trials of a study.
#pragma once

#include <vector>

#include "trainer/report/comparison.h"

namespace baton {

// The label of an axis that a trial doesn't have.
inline constexpr const char* kAbsentAxisLabel = "-";

struct LabeledTrials {
  std::vector<std::string> axes;
  std::vector<StudyTrial> trials;
};

// The first axis, "run", has the names of a setting's runs, and the others are the config keys in
// which the runs differ. A score's evaluation is its conditions.
LabeledTrials ReadRunTrials(const std::vector<ComparisonSource>& runs);

}  // namespace baton
