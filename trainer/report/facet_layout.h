// Distributes a study's settings over colors and panels, so that no panel is crowded.
//
// In a grid, the axis that leaves the fewest panels gets the colors, and each combination of the
// other axes a panel. Where that would leave most panels with one setting, as in a random search,
// each setting gets its own color, or its own panel if there are too many for that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/report/setting_columns.h"

namespace baton {

struct FacetOptions {
  // A panel with more colors is split. With 1, each setting has a panel, and there are no colors.
  size_t max_color_count = 6;
  std::optional<size_t> x_axis_index;  // An axis whose values share a color and a panel.
};

class FacetLayout {
 public:
  // `comparison` must outlive this object.
  FacetLayout(const Comparison& comparison, const FacetOptions& options);

  // True if the axes determine the colors.
  bool is_grid() const { return is_grid_; }
  // In the order of their panels. Of a large study, only the best.
  const std::vector<const StudySetting*>& settings() const { return settings_; }
  size_t panel_count() const { return panel_count_; }

  // MakeSettingColumns() with a kColor column, and their values.
  std::vector<PlotColumn> MakeColumns() const;
  Plot::Row MakeCells(const StudySetting& setting) const;
  // `first_line` precedes the setting's labels unless it is empty.
  Plot::PanelTitle MakePanelTitle(const StudySetting& setting,
                                  const std::string& first_line = "") const;
  // Aligns the panels as a grid of their axes, and says in the caption if settings were omitted.
  Figure MakeFigure(Plot plot, std::string title, std::string caption) const;

 private:
  void ChooseAxes(const FacetOptions& options);
  // Returns the indices of the setting's labels among the values of `panel_axes_`.
  std::vector<size_t> GetPanelKey(const StudySetting& setting) const;
  std::string GetColorLabel(const StudySetting& setting) const;

  const Comparison& comparison_;
  bool is_grid_ = false;
  std::vector<StudyAxis> panel_axes_;
  std::optional<size_t> color_axis_index_;  // Empty if the colors are the settings' names.
  std::vector<std::string> color_values_;   // Empty without colors.
  size_t colors_per_panel_ = 1;
  std::vector<const StudySetting*> settings_;
  size_t panel_count_ = 0;
};

}  // namespace baton
