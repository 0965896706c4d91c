#include "trainer/report/run_trials.h"

#include <format>
#include <map>
#include <set>

#include "base/strings.h"
#include "trainer/config/describe.h"
#include "trainer/config/parse.h"
#include "trainer/store/checkpoint_file.h"
#include "trainer/store/run_status.h"

namespace baton {
namespace {

TrialResult ReadRunResult(const ComparisonSource& source) {
  const auto status = nlohmann::json::parse(FormatRunStatus(source.directory, /*as_json=*/true));
  TrialResult result{.step_count = status.value("step", int64_t{0})};
  for (const auto& [conditions, entries] : source.evaluations) {
    result.evaluations.push_back({conditions});
    for (Score& score : ListAllScores(entries)) {
      score.evaluation = conditions;
      result.scores.push_back(std::move(score));
    }
  }
  if (status.at("state") == "finished") result.state = TrialState::kFinished;
  if (status.at("state") == "gave up") result.state = TrialState::kGaveUp;
  std::string damage_report;
  if (const auto checkpoints = RunDirectory(source.directory).ListCheckpoints(damage_report);
      !checkpoints.empty()) {
    const auto progress =
        CheckpointFile(checkpoints[0].path).ReadProgress().value_or(TrainingProgress());
    result.validation_accuracy = progress.best_score;
    result.has_diverged = progress.HasDiverged();
  }
  return result;
}

// Returns the value of each key that has an effect, but the seed.
std::map<std::string, std::string> ListConfigValues(Config config) {
  std::map<std::string, std::string> values;
  for (const ConfigField& field : BindFields(config)) {
    if (field.key != "seed" && field.IsUsedBy(config)) values[field.key] = FormatFieldValue(field);
  }
  return values;
}

std::string JoinRunNames(const std::vector<std::string>& names) {
  return names.size() <= 2 ? JoinStrings(names, ", ")
                           : std::format("{} and {} more", names[0], names.size() - 1);
}

}  // namespace

LabeledTrials ReadRunTrials(const std::vector<ComparisonSource>& runs) {
  LabeledTrials result{{"run"}};
  std::vector<std::map<std::string, std::string>> run_values;
  std::map<std::string, std::set<std::string>> distinct_values;
  for (const ComparisonSource& source : runs) {
    const RunDirectory run(source.directory);
    const Config config = ReadConfig(run.config_path(), {});
    result.trials.push_back({source.name,
                             source.directory,
                             {""},
                             config.seed,
                             ReadRunResult(source),
                             ReadRunCost(run)});
    for (const auto& [key, value] : run_values.emplace_back(ListConfigValues(config)))
      distinct_values[key].insert(value);
  }
  for (Config config; const ConfigField& field : BindFields(config)) {
    if (distinct_values[field.key].size() < 2) continue;
    result.axes.push_back(field.key);
    for (const auto& [trial, values] : std::views::zip(result.trials, run_values))
      trial.labels.push_back(values.contains(field.key) ? values.at(field.key) : kAbsentAxisLabel);
  }
  // Runs with the same config and seed differ in something else, such as --from, so the n-th of
  // them belongs to the n-th setting with that config.
  using Labels = std::vector<std::string>;
  std::map<std::pair<Labels, int64_t>, int> repeat_counts;
  std::map<std::pair<Labels, int>, std::vector<StudyTrial*>> settings;
  for (StudyTrial& trial : result.trials)
    settings[{trial.labels, repeat_counts[{trial.labels, *trial.seed}]++}].push_back(&trial);
  for (const auto& [key, trials] : settings) {
    const std::string name = JoinRunNames(
        std::ranges::to<std::vector>(trials | std::views::transform(&StudyTrial::name)));
    for (StudyTrial* trial : trials) trial->labels[0] = name;
  }
  return result;
}

}  // namespace baton
