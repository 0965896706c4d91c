#include "trainer/sweep/study_tables.h"

#include <algorithm>
#include <format>
#include <functional>
#include <set>

#include "base/strings.h"
#include "trainer/sweep/setting_table.h"

namespace baton {
namespace {

std::string DescribeMetric(Metric metric) {
  return std::format("{}{}", GetMetricLabel(metric), metric == Metric::kBitsPerByte ? "" : " in %");
}

// Returns a text such as "blank: 100 held-out samples a cell, blank memory".
std::string DescribeSamples(const StudyEvaluation& evaluation) {
  return evaluation.name.empty() ? evaluation.description
                                 : evaluation.name + ": " + evaluation.description;
}

std::string GetNameWithinEvaluation(Score score) {
  score.evaluation.clear();
  return GetColumnName(score);
}

std::string DescribeRanking(const Study& study) {
  std::vector<std::string> names;
  for (const auto& [name, score] : study.columns) {
    if (std::ranges::contains(study.ranked_columns, name))
      names.push_back(GetNameWithinEvaluation(*score));
  }
  if (names.empty()) return "No score is common to all scored trials, so there is no ranking.";
  constexpr size_t kMaxListedNames = 6;
  std::string caption = std::format(
      "Ranking by {} over {} ({}): mean over seeds, 95% interval, and the ranks that the intervals "
      "allow.",
      DescribeMetric(study.ranking_metric),
      names.size() <= kMaxListedNames
          ? JoinStrings(names, ", ")
          : std::format("{} columns, {} to {}", names.size(), names.front(), names.back()),
      DescribeSamples(study.evaluations.front()));
  if (std::ranges::contains(study.settings, 1, &StudySetting::scored_seed_count))
    caption += " One seed says nothing about the variation between seeds.";
  for (const StudySetting& setting : study.settings) {
    if (std::ranges::any_of(setting.trials, [](const StudyTrial& trial) {
          return trial.result.state == TrialState::kStopped;
        }))
      return caption + " Settings that successive halving stopped are scored as they were then.";
  }
  return caption;
}

Table MakeRankingTable(const Study& study) {
  SettingTable builder(study, {"ranking", "Ranking", DescribeRanking(study)});
  const auto make_integer_cell = [](int64_t value, std::string detail = "") {
    return Table::Cell{std::to_string(value), std::move(detail), value};
  };
  if (!study.ranked_columns.empty()) {
    builder.AddColumn({"rank", true}, [&](const StudySetting& setting) {
      if (setting.rank == 0) return Table::Cell{"-"};
      return make_integer_cell(setting.rank,
                               setting.best_rank == setting.worst_rank
                                   ? ""
                                   : std::format("({}-{})", setting.best_rank, setting.worst_rank));
    });
    builder.AddScoreColumn("score", kRankingColumn, study.ranking_metric, /*shows_interval=*/true);
  }
  builder.AddColumn({"seeds", true}, [&](const StudySetting& setting) {
    return make_integer_cell(setting.scored_seed_count);
  });
  builder.AddMeanColumn("validation", kValidationColumn,
                        [](double mean) { return FormatScore(Metric::kExactMatch, mean); });
  builder.AddMeanColumn("steps", kStepsColumn,
                        [](double mean) { return std::format("{:.0f}", mean); });
  Table table = std::move(builder).Finish();
  std::ranges::stable_sort(table.rows, {}, [&](const Table::Row& row) {
    const int64_t rank = study.settings[row.setting_index].rank;
    return std::pair(rank == 0, rank);
  });
  return table;
}

// Returns true if every setting that has the exact match `score` also has its length's mean.
bool IsCoveredByMean(const Study& study, const Score& score) {
  Score mean = score;
  mean.task = kMeanTask;
  const std::string name = GetColumnName(score), mean_name = GetColumnName(mean);
  return name != mean_name && std::ranges::all_of(study.settings, [&](const StudySetting& setting) {
           return !setting.statistics.contains(name) || setting.statistics.contains(mean_name);
         });
}

// Appends the table of those ungrouped scores of `evaluation` that `is_shown` accepts, if any.
// `subject` completes its name and title.
void AppendScoreTable(const Study& study, const StudyEvaluation& evaluation,
                      const std::string& subject, const std::function<bool(const Score&)>& is_shown,
                      std::vector<Table>& tables) {
  const std::string title =
      "Scores" + subject + (evaluation.name.empty() ? "" : ": " + evaluation.name);
  SettingTable builder(study, {.name = title, .title = title});
  std::set<Metric> metrics;
  for (const auto& [name, score] : study.columns) {
    if (!score || score->evaluation != evaluation.name || !score->group_field.empty() ||
        !is_shown(*score))
      continue;
    metrics.insert(score->metric);
    builder.AddScoreColumn(GetNameWithinEvaluation(*score), name, score->metric);
  }
  if (metrics.empty()) return;
  const bool has_seeds = std::ranges::any_of(
      study.settings, [](const StudySetting& setting) { return setting.scored_seed_count > 1; });
  tables.emplace_back(std::move(builder).Finish()).caption = std::format(
      "{} of {} ({}).", has_seeds ? "Mean ± standard deviation over seeds" : "One seed's scores",
      JoinStrings(metrics | std::views::transform(DescribeMetric), ", "),
      DescribeSamples(evaluation));
}

}  // namespace

std::vector<Table> MakeStudyTables(const Study& study) {
  std::vector<Table> tables = {MakeRankingTable(study)};
  for (const StudyEvaluation& evaluation : study.evaluations) {
    AppendScoreTable(
        study, evaluation, "", [&](const Score& score) { return !IsCoveredByMean(study, score); },
        tables);
  }
  return tables;
}

std::vector<Table> MakeTaskTables(const Study& study) {
  std::vector<Table> tables;
  for (const auto& [name, mean] : study.columns) {
    if (!mean || mean->task != kMeanTask) continue;
    const auto is_shown = [&](const Score& score) {
      return score.length == mean->length && score.metric == mean->metric;
    };
    AppendScoreTable(
        study, *std::ranges::find(study.evaluations, mean->evaluation, &StudyEvaluation::name),
        " at " + mean->length, is_shown, tables);
  }
  return tables;
}

}  // namespace baton
