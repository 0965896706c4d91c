#include "trainer/report/trial_view.h"

#include <format>

#include "trainer/report/run_sections.h"
#include "trainer/report/score_columns.h"
#include "trainer/report/score_figures.h"
#include "trainer/report/score_tables.h"
#include "trainer/ui/stopwatch.h"

namespace baton {
namespace {

// In a larger study, a view has only the curves of loss and validation, and the heat maps.
constexpr size_t kMaxCompleteViewCount = 400;
// For one curve, over all views.
constexpr size_t kMaxViewPointCount = 30'000;

std::string DescribeTrialOutcome(const StudyTrial& trial) {
  return trial.result.state == TrialState::kFinished && !DescribeAnomaly(trial).empty()
             ? DescribeAnomaly(trial)
             : DescribeOutcome(trial.result);
}

// A count of 0 is unknown.
Table::Cell MakeCountCell(int64_t count) {
  return count > 0 ? Table::Cell{.text = std::to_string(count), .value = count} : Table::Cell{"-"};
}

Section MakeStatusSection(const Study& study, const StudyTrial& trial) {
  std::string text;
  const auto add_line = [&](std::string_view name, const std::string& value) {
    text += std::format("{:<22} {}\n", name, value);
  };
  add_line("directory", trial.directory.string());
  for (const auto& [axis, label] : std::views::zip(study.axes, trial.labels)) add_line(axis, label);
  if (trial.seed) add_line("seed", std::to_string(*trial.seed));
  add_line("state", DescribeTrialOutcome(trial));
  if (trial.result.state == TrialState::kFailed) add_line("error", trial.result.message);
  add_line("steps", MakeCountCell(trial.result.step_count).text);
  const RunCost& cost = trial.cost;
  add_line("tokens trained", MakeCountCell(cost.token_count).text);
  if (cost.token_count > 0) add_line("training time", FormatDuration(cost.train_seconds));
  if (cost.parameter_count > 0) {
    add_line("parameters", std::to_string(cost.parameter_count));
    add_line("trainable parameters", std::to_string(cost.trainable_parameter_count));
    add_line("state size", std::format("{} values per sample", cost.state_size));
  }
  return {"Status", {Preformatted{text}}};
}

}  // namespace

LinkedTable MakeTrialTable(const Study& study) {
  LinkedTable linked{{"trials", "Trials", "A trial's name opens its page."}};
  Table& table = linked.table;
  table.columns = {{"trial"},       {"seed", true},   {"score", true},
                   {"steps", true}, {"tokens", true}, {"state"}};
  table.label_column_count = 1;
  for (int setting_index = 0; const StudySetting& setting : study.settings) {
    for (const StudyTrial& trial : setting.trials) {
      Table::Cell seed{"-"}, score{"-"};
      if (trial.seed) seed = {.text = std::to_string(*trial.seed), .value = *trial.seed};
      if (const auto values = GetTrialValues(study, trial); values.contains(kRankingColumn))
        score = MakeScoreCell(study.ranking_metric, values.at(kRankingColumn));
      linked.links.push_back({table.rows.size(), 0, trial.name});
      table.rows.push_back(
          {{{trial.name},
            seed,
            score,
            MakeCountCell(trial.result.step_count),
            MakeCountCell(trial.cost.token_count),
            {DescribeTrialOutcome(trial),
             trial.result.state == TrialState::kFailed ? trial.result.message : ""}},
           setting_index});
    }
    ++setting_index;
  }
  return linked;
}

View MakeTrialView(const Study& study, const StudyTrial& trial, RunCurves curves,
                   size_t trial_count) {
  const bool is_complete = trial_count <= kMaxCompleteViewCount;
  std::erase_if(curves, [&](const auto& curve) {
    return !is_complete && curve.first.kind > CurveKind::kValidationLoss;
  });
  View view{trial.name, trial.name};
  view.sections.push_back(MakeStatusSection(study, trial));
  view.sections.push_back(MakeCurvesSection(
      curves, std::clamp<size_t>(kMaxViewPointCount / trial_count, 20, kMaxCurvePointCount)));
  for (const std::string& evaluation : ListDistinct(trial.result.scores, &Score::evaluation)) {
    const std::vector<Score> scores =
        FilterScores(trial.result.scores, &Score::evaluation, evaluation);
    const std::string heading = evaluation.empty() ? "Scores" : "Scores: " + evaluation;
    std::vector<ReportBlock>& blocks = view.sections.emplace_back(heading).blocks;
    blocks.emplace_back(
        LinkedTable{MakeScoreTable(heading, FilterScores(scores, [](const Score& score) {
                                     return score.group_field.empty() || IsGroupScore(score);
                                   }))});
    if (is_complete) AddLengthFigures(scores, ReadSegmentLength(trial), blocks);
    AddDepthHeatMaps(scores, blocks);
  }
  view.sections.push_back(MakeConfigSection(RunDirectory(trial.directory)));
  return view;
}

}  // namespace baton
