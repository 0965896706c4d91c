#include "trainer/report/study_report.h"

#include <format>

#include "trainer/report/block_names.h"
#include "trainer/report/score_columns.h"
#include "trainer/report/study_curves.h"
#include "trainer/report/study_figures.h"
#include "trainer/report/trial_view.h"
#include "trainer/sweep/study_tables.h"

namespace baton {
namespace {

// Returns the comparison of only the scores of `evaluation` and `metric`, ranked by those.
Comparison SelectScores(const Comparison& comparison, const std::string& evaluation,
                        Metric metric) {
  std::vector<StudyTrial> trials;
  for (const StudySetting& setting : comparison.study.settings) trials.append_range(setting.trials);
  for (StudyTrial& trial : trials) {
    std::erase_if(trial.result.scores, [&](const Score& score) {
      return score.evaluation != evaluation || score.metric != metric;
    });
  }
  return {MakeStudy("", comparison.study.axes, std::move(trials)), comparison.has_run_axis};
}

// Appends a section for each metric of `evaluation`, the ranking's first.
void AppendEvaluationSections(const Comparison& comparison, const std::string& evaluation,
                              std::vector<Section>& sections) {
  std::vector<Metric> metrics;
  for (const auto& [name, score] : comparison.study.columns) {
    if (score && score->evaluation == evaluation && !std::ranges::contains(metrics, score->metric))
      metrics.push_back(score->metric);
  }
  std::ranges::stable_partition(
      metrics, [&](Metric metric) { return metric == comparison.study.ranking_metric; });
  for (const Metric metric : metrics) {
    const Comparison selection = SelectScores(comparison, evaluation, metric);
    Section section{FormatMetricTitle(metric) + (evaluation.empty() ? "" : ": " + evaluation)};
    for (const auto add_figures : {AddStudyLengthFigures, AddRankingFigure, AddAxisFigures,
                                   AddCostFigures, AddStudyDepthFigures, AddStudyGroupFigures})
      add_figures(selection, metric, section.blocks);
    PrefixNames(evaluation, section.blocks);
    if (!section.blocks.empty()) sections.push_back(std::move(section));
  }
}

}  // namespace

Report MakeStudyReport(const Comparison& comparison) {
  const Study& study = comparison.study;
  Report report{.axes = study.axes};
  for (Table& table : MakeStudyTables(study)) {
    if (report.sections.size() < 2)
      report.sections.push_back({report.sections.empty() ? "Ranking" : "Scores"});
    report.sections.back().blocks.emplace_back(LinkedTable{std::move(table)});
  }
  for (const StudyEvaluation& evaluation : study.evaluations)
    AppendEvaluationSections(comparison, evaluation.name, report.sections);
  if (std::vector<Table> tables = MakeTaskTables(study); !tables.empty()) {
    Section& section = report.sections.emplace_back("Scores by task");
    for (Table& table : tables) section.blocks.emplace_back(LinkedTable{std::move(table)});
  }

  LinkedTable trial_table = MakeTrialTable(study);
  StudyCurves study_curves(comparison);
  for (const StudySetting& setting : study.settings) {
    report.settings.push_back({comparison.GetSettingName(setting), setting.labels});
    for (const StudyTrial& trial : setting.trials) {
      RunCurves curves = ReadRunCurves(RunDirectory(trial.directory));
      study_curves.AddTrial(trial, curves);
      report.subviews.push_back(
          MakeTrialView(study, trial, std::move(curves), trial_table.table.rows.size()));
    }
  }
  study_curves.AppendSections(report.sections);
  report.sections.push_back({"Trials", {std::move(trial_table)}});
  return report;
}

}  // namespace baton
