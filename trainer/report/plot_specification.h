// Translates a Plot to Vega-Lite.
#pragma once

#include "trainer/report/plot.h"

namespace baton {

inline constexpr const char* kPanelField = "panel";

// Returns the specification without its data. See Plot::ToFigure() for `panel_column_count`.
nlohmann::ordered_json MakePlotSpecification(const Plot& plot, size_t panel_column_count);

}  // namespace baton
