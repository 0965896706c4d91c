// Describes a plot as a table whose columns have roles, and turns it into a Figure. Every figure of
// a report is built this way.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "trainer/report/figure.h"

namespace baton {

// The colors of the theme's palette.
inline constexpr size_t kMaxColorCount = 10;
// A line with more points is better drawn as kCurves.
inline constexpr size_t kMaxDottedPointCount = 40;

enum class PlotKind {
  kLines,    // Connects the rows of each color and dash, and draws each row as a point.
  kCurves,   // The same without the points.
  kPoints,   // A scatter plot, or a dot plot if one axis is categorical.
  kHeatMap,  // One tile per row.
};

// A plot has at most one column of each role but kDetail. The tooltips show all columns.
enum class PlotRole {
  kX,
  kY,
  kLow,  // With kHigh, an interval: along y, or along x if y is categorical.
  kHigh,
  kColor,
  kDash,
  kShape,
  kHeat,        // The shade of a tile. A percentage is also written on it.
  kXLabel,      // The tick label of the row's x.
  kXHighlight,  // 1 if that label is emphasized.
  kRule,        // Unless null, the label of a vertical line at the row's x.
  kDot,         // Unless null, a point is drawn on the curve.
  kFlag,        // Unless null, an outline around the point, chosen by the index in `order`.
  kSetting,     // See kSettingField.
  kDetail,
};

enum class PlotScale {
  kLinear,
  kFromZero,
  kPercent,  // From 0 to 100.
  kLog,      // Zero gets a position before the smallest positive value.
  kCategory,
};

struct PlotColumn {
  PlotRole role = PlotRole::kDetail;
  std::string header;  // Of the axis, the legend and the CSV column, with the unit.
  PlotScale scale = PlotScale::kLinear;
  std::vector<std::string> order;  // Of the categories. If empty, that of first appearance.
  std::string axis_title;  // Replaces `header` on an axis whose tick labels have another unit.
};

class Plot {
 public:
  using Row = std::vector<nlohmann::ordered_json>;
  using PanelTitle = std::vector<std::string>;  // One text per line.

  // A header that repeats an earlier one gets a number, since a user names the axes of a sweep.
  Plot(PlotKind kind, std::vector<PlotColumn> columns,
       const std::vector<PlotColumn>& more_columns = {});

  // `row` has one value per column. Real numbers are rounded to six digits, and become null unless
  // finite. Rows with the same `panel` share one; panels are in order of first appearance.
  void AddRow(Row row, const PanelTitle& panel = {});

  PlotKind kind() const { return kind_; }
  const std::vector<Row>& rows() const { return rows_; }
  const std::vector<PanelTitle>& panels() const { return panels_; }
  bool HasValues(const PlotColumn& column) const;
  // Returns null if no column has `role`, or if it has no value.
  const PlotColumn* FindColumn(PlotRole role) const;
  const std::vector<PlotColumn>& columns() const { return columns_; }
  size_t GetIndex(const PlotColumn& column) const { return &column - columns_.data(); }
  // Returns the name by which the specification refers to `column`.
  std::string GetField(const PlotColumn& column) const;
  // Returns the column's distinct values other than null, in PlotColumn::order if it has one.
  Row ListValues(const PlotColumn& column) const;

  // Requires values for kX and kY. The figure's name is its title (see block_names.h). It omits
  // columns without values. With several panels, it has one more column, "panel", which numbers
  // them from 1. `panel_column_count` is the number of panels in a row of the SVG file; 0 chooses
  // one.
  Figure ToFigure(std::string title, std::string caption = "", size_t panel_column_count = 0) &&;

 private:
  PlotKind kind_;
  std::vector<PlotColumn> columns_;
  std::vector<Row> rows_;
  std::vector<size_t> row_panel_indices_;
  std::vector<PanelTitle> panels_;
};

}  // namespace baton
