#include "trainer/report/facet_layout.h"

#include <algorithm>
#include <format>
#include <set>

#include "base/arithmetic.h"
#include "base/strings.h"

namespace baton {
namespace {

constexpr size_t kMaxColoredSettingCount = 120;
constexpr size_t kMaxUncoloredSettingCount = 12;
constexpr size_t kMaxTitleLineLength = 40;

// Counts the distinct combinations of the labels of `axes`.
size_t CountCombinations(const Study& study, const std::vector<StudyAxis>& axes) {
  std::set<std::vector<std::string_view>> combinations;
  for (const StudySetting& setting : study.settings) {
    std::vector<std::string_view> labels;
    labels.reserve(axes.size());
    for (const StudyAxis& axis : axes) labels.emplace_back(setting.labels[axis.index]);
    combinations.insert(std::move(labels));
  }
  return combinations.size();
}

size_t FindLabelIndex(const std::vector<std::string>& values, const std::string& label) {
  return std::ranges::find(values, label) - values.begin();
}

void AppendTitleLines(const std::string& name, const std::string& value, Plot::PanelTitle& title) {
  title.push_back(name + " =");
  if (name.size() + value.size() + 3 > kMaxTitleLineLength) {
    title.push_back(value);
  } else {
    title.back() += " " + value;
  }
}

}  // namespace

FacetLayout::FacetLayout(const Comparison& comparison, const FacetOptions& options)
    : comparison_(comparison), settings_(SortByRank(comparison.study)) {
  ChooseAxes(options);
  const bool has_few_panels = !color_values_.empty() || panel_axes_.empty();
  settings_.resize(std::min(settings_.size(),
                            has_few_panels ? kMaxColoredSettingCount : kMaxUncoloredSettingCount));
  if (!color_values_.empty()) {
    const int64_t color_count = std::ssize(color_values_);
    colors_per_panel_ = CeilDivide(color_count, CeilDivide(color_count, options.max_color_count));
  }
  std::ranges::sort(settings_, {}, [&](const StudySetting* setting) {
    return std::tuple(GetPanelKey(*setting), FindLabelIndex(color_values_, GetColorLabel(*setting)),
                      setting);
  });
  std::set<Plot::PanelTitle> titles;
  for (const StudySetting* setting : settings_) titles.insert(MakePanelTitle(*setting));
  panel_count_ = titles.size();
}

void FacetLayout::ChooseAxes(const FacetOptions& options) {
  const Study& study = comparison_.study;
  std::vector<StudyAxis> axes = ListVaryingAxes(comparison_);
  // A few runs are best told apart by their names, as are runs with equal configs.
  const bool needs_run_names =
      comparison_.has_run_axis && (CountCombinations(study, axes) < study.settings.size() ||
                                   (study.settings.size() <= 6 && !options.x_axis_index));
  std::erase_if(axes, [&](const StudyAxis& axis) { return axis.index == options.x_axis_index; });
  is_grid_ = axes.empty() && !needs_run_names;
  if (is_grid_) return;
  // A grid has at least 1.5 settings in an average panel.
  size_t min_panel_count = CountCombinations(study, axes) * 2 / 3 + 1;
  for (size_t i = 0; i < axes.size() && options.max_color_count > 1 && !needs_run_names; ++i) {
    std::vector<StudyAxis> other_axes = axes;
    other_axes.erase(other_axes.begin() + i);
    const size_t panel_count = CountCombinations(study, other_axes);
    if (axes[i].values.size() > kMaxColorCount || panel_count >= min_panel_count) continue;
    is_grid_ = true;
    min_panel_count = panel_count;
    panel_axes_ = std::move(other_axes);
    color_axis_index_ = axes[i].index;
    color_values_ = axes[i].values;
  }
  if (is_grid_) return;
  if (study.settings.size() > kMaxColorCount || options.max_color_count == 1) {
    panel_axes_ = comparison_.has_run_axis ? std::vector{DescribeAxis(study, 0)} : axes;
    return;
  }
  if (comparison_.has_run_axis) color_axis_index_ = 0;
  for (const StudySetting& setting : study.settings)
    color_values_.push_back(GetColorLabel(setting));
}

std::vector<size_t> FacetLayout::GetPanelKey(const StudySetting& setting) const {
  std::vector<size_t> key;
  key.reserve(panel_axes_.size());
  for (const StudyAxis& axis : panel_axes_)
    key.push_back(FindLabelIndex(axis.values, setting.labels[axis.index]));
  return key;
}

std::string FacetLayout::GetColorLabel(const StudySetting& setting) const {
  return color_axis_index_ ? setting.labels[*color_axis_index_]
                           : comparison_.GetSettingName(setting);
}

std::vector<PlotColumn> FacetLayout::MakeColumns() const {
  std::vector<PlotColumn> columns = MakeSettingColumns(comparison_);
  if (color_axis_index_) {
    columns[1 + *color_axis_index_].role = PlotRole::kColor;
  } else if (!color_values_.empty()) {
    columns.push_back({PlotRole::kColor, JoinStrings(comparison_.study.axes, ", "),
                       PlotScale::kCategory, color_values_});
  }
  return columns;
}

Plot::Row FacetLayout::MakeCells(const StudySetting& setting) const {
  Plot::Row row = MakeSettingCells(comparison_, setting);
  if (!color_axis_index_ && !color_values_.empty()) row.emplace_back(GetColorLabel(setting));
  return row;
}

Plot::PanelTitle FacetLayout::MakePanelTitle(const StudySetting& setting,
                                             const std::string& first_line) const {
  Plot::PanelTitle title;
  if (!first_line.empty()) title.push_back(first_line);
  for (const StudyAxis& axis : panel_axes_)
    AppendTitleLines(comparison_.study.axes[axis.index], setting.labels[axis.index], title);
  if (color_values_.size() > colors_per_panel_) {
    title.push_back(
        std::format("part {} of {}",
                    FindLabelIndex(color_values_, GetColorLabel(setting)) / colors_per_panel_ + 1,
                    CeilDivide(std::ssize(color_values_), colors_per_panel_)));
  }
  return title;
}

Figure FacetLayout::MakeFigure(Plot plot, std::string title, std::string caption) const {
  if (const size_t total_count = comparison_.study.settings.size(); settings_.size() < total_count)
    caption += std::format(" The best {} of {} settings are shown.", settings_.size(), total_count);
  size_t column_count = CeilDivide(std::ssize(color_values_), colors_per_panel_);
  if (column_count < 2 && !panel_axes_.empty()) column_count = panel_axes_.back().values.size();
  return std::move(plot).ToFigure(std::move(title), std::move(caption), column_count);
}

}  // namespace baton
