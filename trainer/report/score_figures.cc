#include "trainer/report/score_figures.h"

#include <format>

#include "trainer/report/score_columns.h"

namespace baton {

void AddLengthFigures(const std::vector<Score>& scores, int64_t segment_length,
                      std::vector<ReportBlock>& blocks) {
  for (const Metric metric : ListDistinct(scores, &Score::metric)) {
    for (const std::string_view unit : {"tokens", "pairs"}) {
      const std::vector<Score> plotted = FilterScores(scores, [&](const Score& score) {
        return score.metric == metric && IsLengthScore(score) && GetLengthUnit(score.task) == unit;
      });
      if (ListDistinct(plotted, &Score::length).size() < 2) continue;
      Plot plot(PlotKind::kLines, {{PlotRole::kColor, "task"},
                                   {PlotRole::kXLabel, "length"},
                                   {PlotRole::kX,
                                    std::format("length ({})", unit),
                                    PlotScale::kLog,
                                    {},
                                    FormatLengthTitle(plotted, unit)},
                                   MakeScoreColumn(PlotRole::kY, metric),
                                   {PlotRole::kDetail, "samples"}});
      for (const Score& score : plotted) {
        plot.AddRow({score.task, score.length,
                     ParseSampleLength(score.length).ToTokens(segment_length),
                     ToPlotUnit(metric, score.value), score.sample_count});
      }
      blocks.emplace_back(std::move(plot).ToFigure(FormatFigureTitle(metric, "length")));
    }
  }
}

void AddDepthHeatMaps(const std::vector<Score>& scores, std::vector<ReportBlock>& blocks) {
  const std::vector<Score> depth_scores = FilterScores(scores, IsDepthScore);
  for (const Metric metric : ListDistinct(depth_scores, &Score::metric)) {
    const std::vector<Score> plotted = FilterScores(depth_scores, &Score::metric, metric);
    Plot plot(PlotKind::kHeatMap, MakeDepthColumns(plotted),
              {{PlotRole::kDetail, "task"}, {PlotRole::kDetail, "samples"}});
    for (const Score& score : plotted) {
      plot.AddRow({score.length, score.group_value, ToPlotUnit(metric, score.value), score.task,
                   score.sample_count},
                  {score.task});
    }
    blocks.emplace_back(
        std::move(plot).ToFigure(FormatFigureTitle(metric, "length and depth"), kDepthCaption));
  }
}

void AddDepthLines(const std::vector<Score>& scores, std::vector<ReportBlock>& blocks) {
  const std::vector<Score> plotted =
      FilterScores(FilterScores(scores, IsDepthScore), &Score::metric, Metric::kExactMatch);
  if (plotted.empty()) return;
  std::vector<PlotColumn> columns = MakeDepthColumns(plotted);
  columns[0].role = PlotRole::kColor;
  columns[1].role = PlotRole::kX;
  columns[2].role = PlotRole::kY;
  Plot plot(PlotKind::kLines, columns, {{PlotRole::kDetail, "task"}});
  for (const Score& score : plotted)
    plot.AddRow({score.length, score.group_value, 100 * score.value, score.task}, {score.task});
  blocks.emplace_back(std::move(plot).ToFigure("Exact match by the deciding fact's position"));
}

void AddGroupFigures(const std::vector<Score>& scores, std::vector<ReportBlock>& blocks) {
  const std::vector<Score> group_scores = FilterScores(scores, IsGroupScore);
  for (const std::string& field : ListDistinct(group_scores, &Score::group_field)) {
    const std::vector<Score> all_scores = FilterScores(group_scores, &Score::group_field, field);
    const std::vector<Score> field_scores = KeepLargestGroups(all_scores);
    for (const Metric metric : ListDistinct(field_scores, &Score::metric)) {
      Plot plot(PlotKind::kPoints, {{PlotRole::kDetail, "task"},
                                    {PlotRole::kColor, "length", PlotScale::kCategory,
                                     SortLengths(ListDistinct(field_scores, &Score::length))},
                                    {PlotRole::kY, field, PlotScale::kCategory},
                                    MakeScoreColumn(PlotRole::kX, metric),
                                    {PlotRole::kDetail, "samples"}});
      for (const Score& score : FilterScores(field_scores, &Score::metric, metric)) {
        plot.AddRow({score.task, score.length, score.group_value, ToPlotUnit(metric, score.value),
                     score.sample_count},
                    {score.task});
      }
      blocks.emplace_back(std::move(plot).ToFigure(FormatFigureTitle(metric, field),
                                                   DescribeOmittedGroups(all_scores)));
    }
  }
}

void AddPositionFigure(const ScoreEntries& entries, std::vector<ReportBlock>& blocks) {
  Plot plot(PlotKind::kCurves, {{PlotRole::kColor, "length", PlotScale::kCategory,
                                 SortLengths(ListDistinct(ListAllScores(entries), &Score::length))},
                                {PlotRole::kX, "position in the segment (tokens)"},
                                {PlotRole::kY, "loss (nats per token)"}});
  for (const nlohmann::ordered_json& entry : entries) {
    if (entry.at("task") != "text" || !entry.contains("loss_by_position")) continue;
    for (int64_t position = 0; const nlohmann::ordered_json& loss : entry["loss_by_position"])
      plot.AddRow({entry.at("length"), ++position, loss});
  }
  if (plot.FindColumn(PlotRole::kY) != nullptr)
    blocks.emplace_back(std::move(plot).ToFigure("Loss by position in the segment"));
}

}  // namespace baton
