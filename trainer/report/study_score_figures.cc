#include <format>
#include <map>
#include <set>

#include "trainer/report/facet_layout.h"
#include "trainer/report/score_columns.h"
#include "trainer/report/study_figures.h"

namespace baton {
namespace {

// If a figure of all tasks would have more panels, each task gets a figure.
constexpr size_t kMaxPanelCountOfTasks = 12;

std::vector<Score> ListStudyScores(const Study& study) {
  std::vector<Score> scores;
  for (const StudyColumn& column : study.columns) {
    if (column.score) scores.push_back(*column.score);
  }
  return scores;
}

// Returns the scores of `scores` that `setting` has.
std::vector<Score> FilterBySetting(const std::vector<Score>& scores, const StudySetting& setting) {
  return FilterScores(scores, [&](const Score& score) {
    return setting.statistics.contains(GetColumnName(score));
  });
}

// Appends a figure of `scores`, whose tasks have one unit of length, with panels for each task.
void AddLengthFigure(const FacetLayout& layout, const std::vector<Score>& scores,
                     const std::string& unit, std::string title, std::vector<ReportBlock>& blocks) {
  if (ListDistinct(scores, &Score::length).size() < 2) return;
  std::map<const StudySetting*, int64_t> segment_lengths;
  std::set<int64_t> distinct_segment_lengths;
  for (const StudySetting* setting : layout.settings()) {
    for (const StudyTrial& trial : setting->trials) {
      if (segment_lengths[setting] == 0) segment_lengths[setting] = ReadSegmentLength(trial);
    }
    if (segment_lengths[setting] > 0) distinct_segment_lengths.insert(segment_lengths[setting]);
  }
  const Metric metric = scores[0].metric;
  std::vector<PlotColumn> columns = layout.MakeColumns();
  // "16seg" can label a tick only if it is the same number of tokens in all settings.
  const bool has_tick_labels = distinct_segment_lengths.size() <= 1;
  columns.append_range(
      std::vector<PlotColumn>{{PlotRole::kDetail, "task"},
                              {has_tick_labels ? PlotRole::kXLabel : PlotRole::kDetail, "length"},
                              {PlotRole::kX,
                               std::format("length ({})", unit),
                               PlotScale::kLog,
                               {},
                               has_tick_labels ? FormatLengthTitle(scores, unit) : ""}});
  Plot plot(PlotKind::kLines, columns, MakeStatisticsColumns(PlotRole::kY, metric));
  const std::vector<std::string> tasks = ListDistinct(scores, &Score::task);
  for (const std::string& task : tasks) {
    const std::vector<Score> task_scores = FilterScores(scores, &Score::task, task);
    for (const StudySetting* setting : layout.settings()) {
      const auto get_token_count = [&](const Score& score) {
        return ParseSampleLength(score.length).ToTokens(segment_lengths[setting]);
      };
      std::vector<Score> points = FilterBySetting(task_scores, *setting);
      std::ranges::stable_sort(points, {}, get_token_count);
      for (const Score& score : points) {
        Plot::Row row = layout.MakeCells(*setting);
        row.append_range(Plot::Row{task, score.length, get_token_count(score)});
        AppendStatisticsCells(*setting, GetColumnName(score), metric, row,
                              /*is_flagged=*/&score == &points.back());
        plot.AddRow(std::move(row), layout.MakePanelTitle(*setting, tasks.size() > 1 ? task : ""));
      }
    }
  }
  if (!plot.rows().empty())
    blocks.emplace_back(layout.MakeFigure(std::move(plot), std::move(title), kStatisticsCaption));
}

}  // namespace

void AddStudyLengthFigures(const Comparison& comparison, Metric metric,
                           std::vector<ReportBlock>& blocks) {
  const FacetLayout layout(comparison, {});
  const std::string title = FormatFigureTitle(metric, "length");
  const std::vector<Score> scores = FilterScores(ListStudyScores(comparison.study), IsLengthScore);
  std::map<std::string, std::vector<Score>> scores_by_unit;
  for (const Score& score : scores) {
    if (score.task != kMeanTask) scores_by_unit[GetLengthUnit(score.task)].push_back(score);
  }
  // A mean over lengths in tokens and in pairs has no position on an axis.
  if (scores_by_unit.size() == 1) {
    AddLengthFigure(layout, FilterScores(scores, &Score::task, std::string(kMeanTask)),
                    scores_by_unit.begin()->first, title + ", mean of the tasks", blocks);
  }
  for (const auto& [unit, unit_scores] : scores_by_unit) {
    const std::vector<std::string> tasks = ListDistinct(unit_scores, &Score::task);
    if (tasks.size() > 1 && tasks.size() * layout.panel_count() <= kMaxPanelCountOfTasks) {
      AddLengthFigure(layout, unit_scores, unit, title + ", each task", blocks);
      continue;
    }
    for (const std::string& task : tasks) {
      AddLengthFigure(layout, FilterScores(unit_scores, &Score::task, task), unit,
                      std::format("{}, {}", title, task), blocks);
    }
  }
}

void AddStudyDepthFigures(const Comparison& comparison, Metric metric,
                          std::vector<ReportBlock>& blocks) {
  const FacetLayout layout(comparison, {.max_color_count = 1});
  const std::vector<Score> scores = FilterScores(ListStudyScores(comparison.study), IsDepthScore);
  for (const std::string& task : ListDistinct(scores, &Score::task)) {
    const std::vector<Score> task_scores = FilterScores(scores, &Score::task, task);
    Plot plot(PlotKind::kHeatMap, layout.MakeColumns(), MakeDepthColumns(task_scores));
    for (const StudySetting* setting : layout.settings()) {
      for (const Score& score : FilterBySetting(task_scores, *setting)) {
        Plot::Row row = layout.MakeCells(*setting);
        const double mean = setting->statistics.at(GetColumnName(score)).mean;
        row.append_range(Plot::Row{score.length, score.group_value, ToPlotUnit(metric, mean)});
        plot.AddRow(std::move(row), layout.MakePanelTitle(*setting));
      }
    }
    if (plot.rows().empty()) continue;
    blocks.emplace_back(layout.MakeFigure(std::move(plot),
                                          FormatFigureTitle(metric, "length and depth, " + task),
                                          std::string("Means over seeds. ") + kDepthCaption));
  }
}

void AddStudyGroupFigures(const Comparison& comparison, Metric metric,
                          std::vector<ReportBlock>& blocks) {
  const FacetLayout layout(comparison, {});
  std::map<std::tuple<std::string, std::string, std::string>, std::vector<Score>> figure_scores;
  for (const Score& score : FilterScores(ListStudyScores(comparison.study), IsGroupScore))
    figure_scores[{score.group_field, score.task, score.length}].push_back(score);
  for (const auto& [key, all_scores] : figure_scores) {
    const auto& [field, task, length] = key;
    const std::vector<Score> scores = KeepLargestGroups(all_scores);
    std::vector<PlotColumn> columns = layout.MakeColumns();
    columns.push_back(
        {PlotRole::kY, field, PlotScale::kCategory, ListDistinct(scores, &Score::group_value)});
    Plot plot(PlotKind::kPoints, columns, MakeStatisticsColumns(PlotRole::kX, metric));
    for (const StudySetting* setting : layout.settings()) {
      for (const Score& score : FilterBySetting(scores, *setting)) {
        Plot::Row row = layout.MakeCells(*setting);
        row.emplace_back(score.group_value);
        AppendStatisticsCells(*setting, GetColumnName(score), metric, row);
        plot.AddRow(std::move(row), layout.MakePanelTitle(*setting));
      }
    }
    if (plot.rows().empty()) continue;
    blocks.emplace_back(layout.MakeFigure(
        std::move(plot),
        FormatFigureTitle(metric, std::format("{}, {} at {}", field, task, length)),
        std::format("{} {}", kStatisticsCaption, DescribeOmittedGroups(all_scores))));
  }
}

}  // namespace baton
