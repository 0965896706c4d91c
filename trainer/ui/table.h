// A table of formatted results, and its plain-text and LaTeX forms.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace baton {

struct Table {
  struct Cell {
    std::string text;             // Such as "97.5".
    std::string detail;           // Follows `text`, such as "± 1.2" or "[95.1, 98.8]".
    std::optional<double> value;  // For sorting. Empty for text, and for a missing number.
    std::optional<double> heat;   // A score from 0 to 1, for the intensity of a background.
    bool is_best = false;         // In its column.
  };
  struct Column {
    std::string header;
    bool is_numeric = false;  // Right-aligned.
  };
  struct Row {
    std::vector<Cell> cells;  // One per column.
    int setting_index = -1;   // In Study::settings, if the row shows a setting.
  };

  std::string name;  // The stem of its file.
  std::string title, caption;
  std::vector<Column> columns;
  size_t label_column_count = 0;  // The leading columns that identify a row.
  std::vector<Row> rows;
};

// Returns the caption, and the columns aligned with spaces.
std::string FormatText(const Table& table);
// Returns a `table` environment, scaled down if it is wider than the line. All text is escaped.
std::string FormatLatex(const Table& table);

}  // namespace baton
