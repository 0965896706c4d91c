#include "trainer/sweep/study.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <set>

#include "base/strings.h"
#include "trainer/sweep/ranking.h"

namespace baton {
namespace {

// A trial has the scores of its finished evaluations even while another is pending or has failed.
bool IsScored(const StudyTrial& trial) {
  return !trial.result.evaluations.empty() || (trial.result.state != TrialState::kUnfinished &&
                                               trial.result.state != TrialState::kFailed);
}

// Returns the mean of `scores`, with their other fields from the first. The lengths of a task
// repeat its questions, so each task adds only its largest sample count.
Score AverageScores(const std::vector<Score>& scores) {
  Score mean = scores.front();
  mean.task = kMeanTask;
  mean.value = 0;
  std::map<std::string, int64_t> sample_counts;
  for (const Score& score : scores) {
    mean.value += score.value;
    sample_counts[score.task] = std::max(sample_counts[score.task], score.sample_count);
  }
  mean.value /= std::ssize(scores);
  // An unweighted mean is no more precise than that of tasks which all have the smallest count.
  mean.sample_count =
      std::ssize(sample_counts) * std::ranges::min(sample_counts | std::views::values);
  return mean;
}

// Returns the scores of `trial`, and then the mean exact match of each length with several tasks.
std::vector<Score> ListScoresWithMeans(const StudyTrial& trial) {
  std::vector<Score> scores = trial.result.scores;
  std::map<std::pair<std::string, std::string>, std::vector<Score>> by_length;
  for (const Score& score : scores) {
    if (score.metric == Metric::kExactMatch && score.group_field.empty())
      by_length[{score.evaluation, score.length}].push_back(score);
  }
  for (const Score& score : trial.result.scores) {
    const auto tasks = by_length.extract({score.evaluation, score.length});
    if (tasks && tasks.mapped().size() > 1) scores.push_back(AverageScores(tasks.mapped()));
  }
  return scores;
}

// Returns the values of GetTrialValues(), with the sample count of each score.
std::map<std::string, Score> ListTrialValues(const Study& study, const StudyTrial& trial) {
  if (!IsScored(trial)) return {};
  std::map<std::string, Score> values;
  values[kStepsColumn].value = trial.result.step_count;
  values[kValidationColumn].value = trial.result.validation_accuracy;
  for (const auto& [column, value] : ListCostValues(trial.cost)) values[column].value = value;
  for (const Score& score : ListScoresWithMeans(trial)) values[GetColumnName(score)] = score;
  std::vector<Score> ranked_scores;
  for (const std::string& column : study.ranked_columns) {
    if (values.contains(column)) ranked_scores.push_back(values[column]);
  }
  if (!ranked_scores.empty() && ranked_scores.size() == study.ranked_columns.size())
    values[kRankingColumn] = AverageScores(ranked_scores);
  return values;
}

void AddStatistics(const Study& study, StudySetting& setting) {
  std::map<std::string, std::vector<Score>> seed_scores;
  std::map<std::string, int> state_counts;
  for (const StudyTrial& trial : setting.trials) {
    if (trial.result.state != TrialState::kFinished) ++state_counts[DescribeOutcome(trial.result)];
    if (!IsScored(trial)) continue;
    ++setting.scored_seed_count;
    if (trial.result.has_diverged) ++state_counts["diverged"];
    for (const auto& [column, score] : ListTrialValues(study, trial))
      seed_scores[column].push_back(score);
  }
  for (const auto& [column, scores] : seed_scores) {
    const auto values = std::ranges::to<std::vector>(scores | std::views::transform(&Score::value));
    const bool is_fraction = !scores[0].task.empty() && scores[0].metric != Metric::kBitsPerByte;
    setting.statistics[column] =
        is_fraction ? ComputeFractionStatistics(
                          values, std::ranges::min(scores, {}, &Score::sample_count).sample_count)
                    : ComputeStatistics(values);
  }
  for (const auto& [state, count] : state_counts)
    setting.note += std::format("{}{} {}", setting.note.empty() ? "" : ", ", count, state);
}

}  // namespace

std::string DescribeOutcome(const TrialResult& result) {
  return result.state == TrialState::kStopped
             ? std::format("stopped after stage {}", result.trained_stage_count)
             : GetStateName(result.state);
}

UserError MakeFailedTrialsError(const std::vector<StudyTrial>& failed_trials) {
  std::string lines;
  for (const StudyTrial& trial : failed_trials)
    lines += std::format("\n  {}: {}", trial.name, SplitString(trial.result.message, '\n')[0]);
  return UserError("{} failed, and will be tried again by the same command:{}",
                   FormatCount(std::ssize(failed_trials), "trial"), lines);
}

Study MakeStudy(std::string title, std::vector<std::string> axes, std::vector<StudyTrial> trials,
                std::vector<StudyEvaluation> evaluations) {
  Study study{std::move(title), std::move(axes), std::move(evaluations)};
  study.columns = {{kStepsColumn}, {kValidationColumn}};
  std::set<std::string> score_names;
  for (const StudyTrial& trial : trials | std::views::filter(IsScored)) {
    for (Score score : ListScoresWithMeans(trial)) {
      score.value = 0;
      if (!std::ranges::contains(study.evaluations, score.evaluation, &StudyEvaluation::name))
        study.evaluations.push_back({score.evaluation, study.title});
      if (std::string name = GetColumnName(score); score_names.insert(name).second)
        study.columns.push_back({std::move(name), std::move(score)});
    }
  }
  for (const char* name : {kRankingColumn, kTokensColumn, kSecondsColumn, kParametersColumn,
                           kTrainableParametersColumn, kStateSizeColumn})
    study.columns.push_back({name});
  ChooseRankedColumns(trials, study);
  std::erase_if(study.evaluations, [&](const StudyEvaluation& evaluation) {
    return std::ranges::none_of(study.columns, [&](const StudyColumn& column) {
      return column.score && column.score->evaluation == evaluation.name;
    });
  });

  std::map<std::vector<std::string>, size_t> setting_indices;
  for (StudyTrial& trial : trials) {
    trial.labels.resize(study.axes.size());
    const auto [entry, is_new] = setting_indices.try_emplace(trial.labels, study.settings.size());
    if (is_new) study.settings.push_back({trial.labels});
    study.settings[entry->second].trials.push_back(std::move(trial));
  }
  for (StudySetting& setting : study.settings) AddStatistics(study, setting);
  AddRanks(study);
  return study;
}

std::map<std::string, double> GetTrialValues(const Study& study, const StudyTrial& trial) {
  std::map<std::string, double> values;
  for (const auto& [column, score] : ListTrialValues(study, trial)) values[column] = score.value;
  return values;
}

}  // namespace baton
