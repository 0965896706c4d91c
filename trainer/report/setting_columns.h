// The columns that identify a setting in the plots of a study.
#pragma once

#include <string>
#include <vector>

#include "trainer/report/comparison.h"
#include "trainer/report/plot.h"

namespace baton {

struct StudyAxis {
  size_t index = 0;  // In Study::axes.
  // The numbers in ascending order, and then the other labels in order of first appearance.
  std::vector<std::string> values;
  bool is_numeric = false;  // All values are numbers.
};

StudyAxis DescribeAxis(const Study& study, size_t axis_index);
// Returns the axes with several values, except for the one that names the runs.
std::vector<StudyAxis> ListVaryingAxes(const Comparison& comparison);
// Returns the settings from the best to the worst, and then those without a rank.
std::vector<const StudySetting*> SortByRank(const Study& study);

// Returns a kSetting column, and then a kDetail column for each axis.
std::vector<PlotColumn> MakeSettingColumns(const Comparison& comparison);
// Returns the values of those columns.
Plot::Row MakeSettingCells(const Comparison& comparison, const StudySetting& setting);

// Returns the columns of a mean over seeds: the score in `role`, its interval, the number of seeds
// and a flag.
std::vector<PlotColumn> MakeStatisticsColumns(PlotRole role, Metric metric);
// Appends the values of those columns for the study's `column`, which `setting` must have. With
// `is_flagged`, the flag is the first DescribeAnomaly() of its trials.
void AppendStatisticsCells(const StudySetting& setting, const std::string& column, Metric metric,
                           Plot::Row& row, bool is_flagged = true);
// The column of DescribeAnomaly(), with the same outline for each in every figure.
PlotColumn MakeFlagColumn();
inline constexpr const char* kStatisticsCaption = "Means over seeds, with 95% intervals.";

}  // namespace baton
