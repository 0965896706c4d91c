#include "trainer/report/setting_columns.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/strings.h"
#include "trainer/report/score_columns.h"

namespace baton {

StudyAxis DescribeAxis(const Study& study, size_t axis_index) {
  StudyAxis axis{axis_index};
  std::set<std::string> seen_labels;
  for (const StudySetting& setting : study.settings) {
    if (seen_labels.insert(setting.labels[axis_index]).second)
      axis.values.push_back(setting.labels[axis_index]);
  }
  const auto get_number = [](const std::string& label) {
    const double number = ParseNumber<double>(label).value_or(INFINITY);
    return std::isfinite(number) ? number : INFINITY;
  };
  std::ranges::stable_sort(axis.values, {}, get_number);
  axis.is_numeric = !axis.values.empty() && std::isfinite(get_number(axis.values.back()));
  return axis;
}

std::vector<StudyAxis> ListVaryingAxes(const Comparison& comparison) {
  std::vector<StudyAxis> axes;
  for (size_t index = comparison.has_run_axis ? 1 : 0; index < comparison.study.axes.size();
       ++index) {
    if (StudyAxis axis = DescribeAxis(comparison.study, index); axis.values.size() > 1)
      axes.push_back(std::move(axis));
  }
  return axes;
}

std::vector<const StudySetting*> SortByRank(const Study& study) {
  std::vector<const StudySetting*> settings;
  settings.reserve(study.settings.size());
  for (const StudySetting& setting : study.settings) settings.push_back(&setting);
  std::ranges::stable_sort(settings, {}, [](const StudySetting* setting) {
    return std::pair(setting->rank == 0, setting->rank);
  });
  return settings;
}

std::vector<PlotColumn> MakeSettingColumns(const Comparison& comparison) {
  std::vector<PlotColumn> columns = {{PlotRole::kSetting, "setting"}};
  for (size_t index = 0; index < comparison.study.axes.size(); ++index) {
    columns.push_back({PlotRole::kDetail, comparison.study.axes[index], PlotScale::kCategory,
                       DescribeAxis(comparison.study, index).values});
  }
  return columns;
}

Plot::Row MakeSettingCells(const Comparison& comparison, const StudySetting& setting) {
  Plot::Row row = {comparison.GetSettingName(setting)};
  row.append_range(setting.labels);
  return row;
}

PlotColumn MakeFlagColumn() {
  PlotColumn column{PlotRole::kFlag, "outcome", PlotScale::kCategory};
  for (const TrialState state :
       {TrialState::kStopped, TrialState::kFailed, TrialState::kGaveUp, TrialState::kUnfinished})
    column.order.push_back(GetStateName(state));
  return column;
}

std::vector<PlotColumn> MakeStatisticsColumns(PlotRole role, Metric metric) {
  return {MakeScoreColumn(role, metric),
          {PlotRole::kLow, "95% interval from"},
          {PlotRole::kHigh, "95% interval to"},
          {PlotRole::kDetail, "seeds"},
          MakeFlagColumn()};
}

void AppendStatisticsCells(const StudySetting& setting, const std::string& column, Metric metric,
                           Plot::Row& row, bool is_flagged) {
  const Statistics& statistics = setting.statistics.at(column);
  for (const double value : {statistics.mean, statistics.low, statistics.high})
    row.emplace_back(ToPlotUnit(metric, value));
  row.emplace_back(setting.scored_seed_count);
  nlohmann::ordered_json& flag = row.emplace_back();
  for (const StudyTrial& trial : setting.trials) {
    if (const std::string anomaly = DescribeAnomaly(trial);
        is_flagged && flag.is_null() && !anomaly.empty())
      flag = anomaly;
  }
}

}  // namespace baton
