#include "trainer/report/run_sections.h"

#include "base/files.h"
#include "trainer/report/block_names.h"
#include "trainer/report/score_columns.h"
#include "trainer/report/score_figures.h"
#include "trainer/report/score_tables.h"

namespace baton {

Section MakeCurvesSection(const RunCurves& curves, size_t max_point_count) {
  Section section{"Training"};
  section.blocks.emplace_back(Paragraph{
      curves.empty() ? "No step has been trained yet."
                     : "Each vertical line ends a stage, and has the stage's number of segments "
                       "above it. A long curve shows means of consecutive steps."});
  for (const auto& [quantity, task_curves] : curves) {
    const bool has_tasks = !task_curves.contains("");
    std::vector<PlotColumn> columns = {{PlotRole::kX, "step", PlotScale::kFromZero},
                                       quantity.MakeColumn(),
                                       {PlotRole::kDetail, "tokens trained"},
                                       {PlotRole::kRule, "segments of the stage that ends"}};
    if (has_tasks) columns.push_back({PlotRole::kColor, "task"});
    Plot plot(std::min(task_curves.begin()->second.size(), max_point_count) <= kMaxDottedPointCount
                  ? PlotKind::kLines
                  : PlotKind::kCurves,
              columns);
    for (const auto& [task, complete_curve] : task_curves) {
      const Curve curve = DownsampleCurve(complete_curve, max_point_count);
      for (const CurvePoint& point : curve) {
        Plot::Row row = {point.step, point.value, point.token_count, nullptr};
        if (IsStageEnd(curve, point)) row.back() = point.segment_count;
        if (has_tasks) row.emplace_back(task);
        plot.AddRow(std::move(row));
      }
    }
    section.blocks.emplace_back(std::move(plot).ToFigure(quantity.GetTitle()));
  }
  return section;
}

std::vector<Section> MakeEvaluationSections(const EntriesByConditions& evaluations,
                                            const Config& config) {
  std::vector<Section> sections;
  const DataOptions& data = config.data;
  for (const auto& [conditions, entries] : evaluations) {
    Section& section =
        sections.emplace_back(conditions.empty() ? "The test split" : "With " + conditions);
    std::vector<ReportBlock>& blocks = section.blocks;
    if (sections.size() == 1 && HasStoryTask(data.tasks) &&
        (data.stories == kBuiltin || data.noise == kBuiltin)) {
      blocks.emplace_back(Paragraph{
          "This run has Baton's built-in stories or noise, so its scores on them can't be compared "
          "with the published ones."});
    }
    // The published results were measured on the released BABILong files.
    const bool is_comparable =
        !data.question_first &&
        (conditions.empty() ? data.fact_range == FractionRange() && data.rename == RenameMode::kNone
                            : conditions.starts_with("files in") && !conditions.contains(", "));
    blocks.emplace_back(LinkedTable{MakeAccuracyTable(entries, is_comparable)});
    const std::vector<Score> scores = ListAllScores(entries);
    const std::vector<Score> other_scores = FilterScores(scores, [](const Score& score) {
      return score.group_field.empty() && score.metric != Metric::kExactMatch;
    });
    if (!other_scores.empty())
      blocks.emplace_back(LinkedTable{MakeScoreTable("Other metrics", other_scores)});
    AddLengthFigures(scores, config.model.segment.value_or(0), blocks);
    AddDepthHeatMaps(scores, blocks);
    AddDepthLines(scores, blocks);
    AddPositionFigure(entries, blocks);
    AddGroupFigures(scores, blocks);
    if (const std::vector<Score> group_scores = FilterScores(scores, IsGroupScore);
        !group_scores.empty())
      blocks.emplace_back(LinkedTable{MakeScoreTable("Scores by group", group_scores)});
    PrefixNames(conditions, blocks);
  }
  return sections;
}

Section MakeConfigSection(const RunDirectory& run) {
  if (!std::filesystem::exists(run.config_path()))
    return {"Config", {Paragraph{"There is no config.yaml yet."}}};
  return {"Config", {Preformatted{ReadTextFile(run.config_path(), 1 << 20), "config.yaml"}}};
}

}  // namespace baton
