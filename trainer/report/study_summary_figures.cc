#include <format>
#include <set>

#include "base/strings.h"
#include "trainer/report/facet_layout.h"
#include "trainer/report/score_columns.h"
#include "trainer/report/study_figures.h"

namespace baton {
namespace {

using SettingToJson = std::function<nlohmann::ordered_json(const StudySetting&)>;

constexpr size_t kMaxRankedRowCount = 24;
constexpr size_t kMaxShapeCount = 5;

std::string DescribeSummary(const Study& study) {
  std::vector<Score> scores;
  for (const auto& [name, score] : study.columns) {
    if (std::ranges::contains(study.ranked_columns, name)) scores.push_back(*score);
  }
  const std::string lengths = JoinStrings(SortLengths(ListDistinct(scores, &Score::length)), ", ");
  return std::format("Means over seeds, with 95% intervals, of {}{}{}.",
                     JoinStrings(ListDistinct(scores, &Score::task), ", "),
                     lengths.empty() ? "" : " at ", lengths);
}

// Returns MakeSettingColumns() with colors and shapes for two axes other than `x_axis_index`.
// Categorical axes are preferred, since x usually shows a numeric one.
std::vector<PlotColumn> MakeScatterColumns(const Comparison& comparison,
                                           std::optional<size_t> x_axis_index) {
  std::vector<PlotColumn> columns = MakeSettingColumns(comparison);
  std::vector<StudyAxis> axes = ListVaryingAxes(comparison);
  if (comparison.has_run_axis && comparison.study.settings.size() <= kMaxColorCount)
    axes = {DescribeAxis(comparison.study, 0)};
  std::erase_if(axes, [&](const StudyAxis& axis) { return axis.index == x_axis_index; });
  std::ranges::stable_sort(axes, {}, &StudyAxis::is_numeric);
  for (const auto& [role, max_value_count] :
       {std::pair(PlotRole::kColor, kMaxColorCount), std::pair(PlotRole::kShape, kMaxShapeCount)}) {
    const auto axis = std::ranges::find_if(axes, [&](const StudyAxis& candidate) {
      return candidate.values.size() <= max_value_count;
    });
    if (axis == axes.end()) continue;
    columns[1 + axis->index].role = role;
    axes.erase(axis);
  }
  return columns;
}

// Appends a scatter plot of all settings, unless `get_x` is null or the same for all.
void AddScatterFigure(const Comparison& comparison, Metric metric, const std::string& variable,
                      const PlotColumn& x, const SettingToJson& get_x,
                      std::optional<size_t> x_axis_index, std::vector<ReportBlock>& blocks) {
  std::vector<PlotColumn> columns = MakeScatterColumns(comparison, x_axis_index);
  const size_t x_index = x_axis_index ? 1 + *x_axis_index : columns.size();
  columns.resize(std::max(columns.size(), x_index + 1));
  columns[x_index] = x;
  Plot plot(PlotKind::kPoints, columns, MakeStatisticsColumns(PlotRole::kY, metric));
  for (const StudySetting& setting : comparison.study.settings) {
    Plot::Row row = MakeSettingCells(comparison, setting);
    row.resize(columns.size());
    row[x_index] = get_x(setting);
    if (setting.rank == 0 || row[x_index].is_null()) continue;
    AppendStatisticsCells(setting, kRankingColumn, metric, row);
    plot.AddRow(std::move(row));
  }
  if (plot.ListValues(plot.columns()[x_index]).size() < 2) return;
  blocks.emplace_back(std::move(plot).ToFigure(FormatFigureTitle(metric, variable),
                                               DescribeSummary(comparison.study)));
}

// The scale is logarithmic if the positive values span a factor of 8.
PlotColumn MakeAxisColumn(const std::string& name, const StudyAxis& axis) {
  if (!axis.is_numeric) return {PlotRole::kX, name, PlotScale::kCategory, axis.values};
  const auto get_value = [&](size_t index) { return *ParseNumber<double>(axis.values[index]); };
  const double min_value = get_value(get_value(0) == 0 ? 1 : 0);
  const bool is_log = min_value > 0 && get_value(axis.values.size() - 1) >= 8 * min_value;
  return {PlotRole::kX, name, is_log ? PlotScale::kLog : PlotScale::kLinear};
}

}  // namespace

void AddRankingFigure(const Comparison& comparison, Metric metric,
                      std::vector<ReportBlock>& blocks) {
  const Study& study = comparison.study;
  std::vector<PlotColumn> columns = MakeSettingColumns(comparison);
  columns.push_back({PlotRole::kY, comparison.has_run_axis ? "run" : JoinStrings(study.axes, ", "),
                     PlotScale::kCategory});
  Plot plot(PlotKind::kPoints, columns, MakeStatisticsColumns(PlotRole::kX, metric));
  std::string caption = DescribeSummary(study);
  for (const StudySetting* setting : SortByRank(study)) {
    if (setting->rank == 0) break;
    if (plot.rows().size() == kMaxRankedRowCount) {
      caption += std::format(" The best {} settings are shown.", kMaxRankedRowCount);
      break;
    }
    Plot::Row row = MakeSettingCells(comparison, *setting);
    row.emplace_back(comparison.GetSettingName(*setting));
    AppendStatisticsCells(*setting, kRankingColumn, metric, row);
    plot.AddRow(std::move(row));
  }
  if (plot.rows().size() > 1)
    blocks.emplace_back(std::move(plot).ToFigure(FormatFigureTitle(metric, "setting"), caption));
}

void AddAxisFigures(const Comparison& comparison, Metric metric, std::vector<ReportBlock>& blocks) {
  const Study& study = comparison.study;
  const bool is_random_search = !comparison.has_run_axis &&
                                study.settings.size() > kMaxColorCount &&
                                !FacetLayout(comparison, {}).is_grid();
  for (const StudyAxis& axis : ListVaryingAxes(comparison)) {
    if (!axis.is_numeric && !is_random_search) continue;
    const std::string& name = study.axes[axis.index];
    const SettingToJson get_x = [&](const StudySetting& setting) -> nlohmann::ordered_json {
      if (!axis.is_numeric) return setting.labels[axis.index];
      return *ParseNumber<double>(setting.labels[axis.index]);
    };
    const FacetLayout layout(comparison, {.x_axis_index = axis.index});
    // In a random search, hardly any two settings are on one line.
    if (is_random_search || !layout.is_grid()) {
      AddScatterFigure(comparison, metric, name, MakeAxisColumn(name, axis), get_x, axis.index,
                       blocks);
      continue;
    }
    std::vector<PlotColumn> columns = layout.MakeColumns();
    columns[1 + axis.index] = MakeAxisColumn(name, axis);
    Plot plot(PlotKind::kLines, columns, MakeStatisticsColumns(PlotRole::kY, metric));
    for (const StudySetting* setting : layout.settings()) {
      if (setting->rank == 0) continue;
      Plot::Row row = layout.MakeCells(*setting);
      row[1 + axis.index] = get_x(*setting);
      AppendStatisticsCells(*setting, kRankingColumn, metric, row);
      plot.AddRow(std::move(row), layout.MakePanelTitle(*setting));
    }
    if (plot.rows().size() > 1)
      blocks.emplace_back(layout.MakeFigure(std::move(plot), FormatFigureTitle(metric, name),
                                            DescribeSummary(study)));
  }
}

void AddCostFigures(const Comparison& comparison, Metric metric, std::vector<ReportBlock>& blocks) {
  const auto add_figure = [&](const char* column, const char* variable, const char* header,
                              PlotScale scale, double divisor = 1) {
    const SettingToJson get_x = [&](const StudySetting& setting) -> nlohmann::ordered_json {
      if (!setting.statistics.contains(column)) return nullptr;
      return setting.statistics.at(column).mean / divisor;
    };
    AddScatterFigure(comparison, metric, variable, {PlotRole::kX, header, scale}, get_x, {},
                     blocks);
  };
  add_figure(kStateSizeColumn, "state size", "state size (values per sample)", PlotScale::kLog);
  add_figure(kTokensColumn, "tokens trained", "tokens trained", PlotScale::kFromZero);
  const bool is_in_hours = std::ranges::any_of(
      comparison.study.settings,
      [](const StudySetting& setting) { return setting.trials[0].cost.train_seconds > 2 * 3600; });
  add_figure(kSecondsColumn, "training time",
             is_in_hours ? "training time (h)" : "training time (s)", PlotScale::kFromZero,
             is_in_hours ? 3600 : 1);
}

}  // namespace baton
