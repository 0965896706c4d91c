// Reads and writes CSV that spreadsheets and pandas accept.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// Returns `fields` as one line, including the newline. A field that a spreadsheet would evaluate as
// a formula is prefixed with an apostrophe.
std::string FormatCsvLine(const std::vector<std::string>& fields);

struct CsvRow {
  int64_t line_number = 0;  // Where the row starts, from 1.
  std::vector<std::string> fields;
};

// Returns the non-blank rows, without the apostrophes that FormatCsvLine adds. An unterminated
// quote throws a UserError that starts with `source_name`.
std::vector<CsvRow> ParseCsv(std::string_view text, char separator, std::string_view source_name);

}  // namespace baton
