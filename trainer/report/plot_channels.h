// The Vega-Lite channel definitions of a Plot's columns: scales, axes, legends and tooltips.
#pragma once

#include "trainer/report/plot.h"

namespace baton {

// For the column of kX or kY. Texts that the axis looks up are appended to `parameters`, so that no
// expression contains them.
nlohmann::ordered_json MakePositionChannel(const Plot& plot, const PlotColumn& column,
                                           nlohmann::ordered_json& parameters);

// For a column of categories with a legend. Its domain is explicit, so that a category keeps its
// color when another figure or the page's filters omit others.
nlohmann::ordered_json MakeLegendChannel(const Plot& plot, const PlotColumn& column);

// `is_for_series` omits the columns that vary along a curve.
nlohmann::ordered_json MakeTooltipChannel(const Plot& plot, bool is_for_series);

}  // namespace baton
