// The parts of a report that are both shown in its page and written as files by --figures.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace baton {

// The field of a figure's data row that names its setting. The page's filters hide the rows of the
// settings that they exclude, and keep rows without this field.
inline constexpr const char* kSettingField = "setting";

struct Figure {
  std::string name;  // The stem of its SVG and CSV files; unique in a report.
  std::string title, caption;
  // A Vega-Lite specification without data. Users' text appears in it only as data values and
  // titles, never in an expression or a field name; a tooltip must list its fields. The theme
  // (page/theme.js) supplies colors, fonts and the default size. The page sets `columns` of a
  // top-level wrapped facet or `concat` to fit the window, so the specification's own value applies
  // to files.
  nlohmann::ordered_json specification;
  std::vector<std::string> fields;           // The names that `specification` uses for the columns.
  std::vector<std::string> headers;          // Of the CSV file, for each field.
  std::vector<nlohmann::ordered_json> rows;  // Arrays of numbers, strings or null, as `fields`.
};

}  // namespace baton
