#include "trainer/report/plot.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <set>

#include "base/logging.h"
#include "base/strings.h"
#include "trainer/report/plot_specification.h"

namespace baton {

Plot::Plot(PlotKind kind, std::vector<PlotColumn> columns,
           const std::vector<PlotColumn>& more_columns)
    : kind_(kind), columns_(std::move(columns)) {
  columns_.append_range(more_columns);
  // The columns that label an axis or a legend keep their headers.
  std::map<std::string, int> header_counts = {{kPanelField, 1}};
  for (const bool is_detail : {false, true}) {
    for (PlotColumn& column : columns_) {
      if ((column.role == PlotRole::kDetail) != is_detail) continue;
      if (const int count = ++header_counts[column.header]; count > 1)
        column.header += std::format(" ({})", count);
    }
  }
}

void Plot::AddRow(Row row, const PanelTitle& panel) {
  CHECK_EQ(row.size(), columns_.size()) << "the row does not match the plot's columns";
  for (nlohmann::ordered_json& value : row) {
    if (!value.is_number_float()) continue;
    const double number = value;
    value = nullptr;
    if (std::isfinite(number))
      value = ParseNumber<double>(std::format("{:.6g}", number)).value_or(0);
  }
  rows_.push_back(std::move(row));
  const auto found = std::ranges::find_last(panels_, panel).begin();
  row_panel_indices_.push_back(found - panels_.begin());
  if (found == panels_.end()) panels_.push_back(panel);
}

bool Plot::HasValues(const PlotColumn& column) const {
  return std::ranges::any_of(rows_,
                             [&](const Row& row) { return !row[GetIndex(column)].is_null(); });
}

const PlotColumn* Plot::FindColumn(PlotRole role) const {
  const auto column = std::ranges::find(columns_, role, &PlotColumn::role);
  return column != columns_.end() && HasValues(*column) ? &*column : nullptr;
}

std::string Plot::GetField(const PlotColumn& column) const {
  return column.role == PlotRole::kSetting ? kSettingField : std::format("c{}", GetIndex(column));
}

Plot::Row Plot::ListValues(const PlotColumn& column) const {
  std::set<nlohmann::ordered_json> seen_values;
  Row values;
  for (const Row& row : rows_) {
    const nlohmann::ordered_json& value = row[GetIndex(column)];
    if (!value.is_null() && seen_values.insert(value).second) values.push_back(value);
  }
  if (column.order.empty()) return values;
  std::ranges::stable_sort(values, {}, [&](const nlohmann::ordered_json& value) {
    return std::ranges::find(column.order, value.get_ref<const std::string&>());
  });
  return values;
}

Figure Plot::ToFigure(std::string title, std::string caption, size_t panel_column_count) && {
  Figure figure{title, std::move(title), std::move(caption),
                MakePlotSpecification(*this, panel_column_count)};
  std::vector<size_t> column_indices;
  for (const PlotColumn& column : columns_) {
    if (!HasValues(column)) continue;
    column_indices.push_back(GetIndex(column));
    figure.fields.push_back(GetField(column));
    figure.headers.push_back(column.header);
  }
  if (panels_.size() > 1) {
    figure.fields.emplace_back(kPanelField);
    figure.headers.emplace_back(kPanelField);
  }
  for (size_t index = 0; index < rows_.size(); ++index) {
    Row row;
    row.reserve(figure.fields.size());
    for (const size_t column_index : column_indices)
      row.push_back(std::move(rows_[index][column_index]));
    if (panels_.size() > 1) row.emplace_back(row_panel_indices_[index] + 1);
    figure.rows.emplace_back(std::move(row));
  }
  return figure;
}

}  // namespace baton
