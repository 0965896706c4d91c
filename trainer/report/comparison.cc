#include "trainer/report/comparison.h"

#include <algorithm>
#include <format>
#include <map>
#include <ranges>

#include "base/strings.h"
#include "trainer/config/parse.h"
#include "trainer/report/run_trials.h"
#include "trainer/report/score_columns.h"

namespace baton {
namespace {

// The first axis is "sweep". A score's evaluation is its conditions.
LabeledTrials ReadSweepTrials(const ComparisonSource& source) {
  const SweepManifest manifest = ReadSweepManifest(source.directory);
  LabeledTrials result{manifest.axes, ReadStudyTrials(source.directory, manifest)};
  result.axes.insert(result.axes.begin(), "sweep");
  // Two evaluations of one sweep may have the same conditions, so the later also keeps its name.
  std::map<std::string, std::string> new_names;
  for (const SweepManifest::Evaluation& evaluation : manifest.evaluations) {
    std::string name = evaluation.conditions;
    if (std::ranges::contains(new_names | std::views::values, name))
      name = name.empty() ? evaluation.name : std::format("{} ({})", evaluation.name, name);
    new_names[evaluation.name] = name;
  }
  for (StudyTrial& trial : result.trials) {
    trial.name = source.name + "/" + trial.name;
    trial.labels.insert(trial.labels.begin(), source.name);
    trial.labels.resize(result.axes.size());
    for (Score& score : trial.result.scores)
      score.evaluation = new_names.try_emplace(score.evaluation, score.evaluation).first->second;
  }
  return result;
}

// Returns the trials of all `parts` with the union of their axes. The first axes become one.
LabeledTrials MergeTrials(std::vector<LabeledTrials> parts) {
  LabeledTrials merged{{parts[0].axes[0]}};
  for (LabeledTrials& part : parts) {
    if (part.axes[0] != merged.axes[0]) merged.axes[0] = "source";
    std::vector<size_t> axis_indices = {0};
    for (const std::string& axis : part.axes | std::views::drop(1)) {
      axis_indices.push_back(std::find(merged.axes.begin() + 1, merged.axes.end(), axis) -
                             merged.axes.begin());
      if (axis_indices.back() == merged.axes.size()) merged.axes.push_back(axis);
    }
    for (StudyTrial& trial : part.trials) {
      std::vector<std::string> labels(merged.axes.size(), kAbsentAxisLabel);
      for (const auto& [index, label] : std::views::zip(axis_indices, trial.labels))
        labels[index] = label;
      trial.labels = std::move(labels);
      merged.trials.push_back(std::move(trial));
    }
  }
  for (StudyTrial& trial : merged.trials) trial.labels.resize(merged.axes.size(), kAbsentAxisLabel);
  return merged;
}

}  // namespace

std::string Comparison::GetSettingName(const StudySetting& setting) const {
  if (setting.labels.empty()) return "the base config";
  return has_run_axis ? setting.labels[0] : JoinStrings(setting.labels, ", ");
}

Comparison ReadComparison(const std::vector<ComparisonSource>& sources) {
  if (sources.size() == 1)
    return {ReadStudy(sources[0].directory, ReadSweepManifest(sources[0].directory))};
  std::vector<LabeledTrials> parts;
  std::vector<ComparisonSource> runs;
  for (const ComparisonSource& source : sources) {
    if (IsSweepDirectory(source.directory)) {
      parts.push_back(ReadSweepTrials(source));
    } else {
      runs.push_back(source);
    }
  }
  if (!runs.empty()) parts.push_back(ReadRunTrials(runs));
  auto [axes, trials] = MergeTrials(std::move(parts));
  Comparison comparison{MakeStudy("the test split", std::move(axes), std::move(trials)),
                        /*has_run_axis=*/runs.size() == sources.size()};
  for (StudyEvaluation& evaluation : comparison.study.evaluations) {
    if (!evaluation.name.empty())
      evaluation.description = "each trial's page has its sample counts";
  }
  return comparison;
}

std::string DescribeAnomaly(const StudyTrial& trial) {
  if (trial.result.state != TrialState::kFinished) return GetStateName(trial.result.state);
  return trial.result.has_diverged ? "diverged" : "";
}

int64_t ReadSegmentLength(const StudyTrial& trial) {
  const bool is_needed = std::ranges::any_of(trial.result.scores, [](const Score& score) {
    return IsLengthScore(score) && ParseSampleLength(score.length).is_in_segments;
  });
  if (!is_needed) return 0;
  return ReadConfig(RunDirectory(trial.directory).config_path(), {}).model.segment.value_or(0);
}

}  // namespace baton
