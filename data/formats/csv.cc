#include "data/formats/csv.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace baton {
namespace {

// Skips leading apostrophes too, so that escaping with one more apostrophe is always reversible.
bool IsSpreadsheetFormula(std::string_view field) {
  const size_t first = field.find_first_not_of("' \t\r\n");
  return first != std::string::npos && std::string_view("=+-@").contains(field[first]);
}

}  // namespace

std::string FormatCsvLine(const std::vector<std::string>& fields) {
  std::string line;
  for (const std::string& field : fields) {
    const bool is_quoted = field.find_first_of(",;\"\t\r\n") != std::string::npos;
    if (&field != fields.data()) line += ',';
    if (is_quoted) line += '"';
    if (IsSpreadsheetFormula(field)) line += '\'';
    for (const char c : field) line.append(c == '"' ? 2 : 1, c);
    if (is_quoted) line += '"';
  }
  return line + '\n';
}

std::vector<CsvRow> ParseCsv(std::string_view text, char separator, std::string_view source_name) {
  std::vector<CsvRow> rows;
  CsvRow row{1};
  std::string field;
  bool is_quoted = false;
  int64_t line_number = 1;
  for (size_t offset = 0; offset <= text.size(); ++offset) {
    const char c = offset < text.size() ? text[offset] : '\n';
    const char next = offset + 1 < text.size() ? text[offset + 1] : '\0';
    if (c == '\r' && next == '\n') continue;
    const bool is_line_end = c == '\n' || c == '\r';
    line_number += is_line_end ? 1 : 0;
    if (is_quoted && c == '"' && next == '"') {
      field += text[offset++];
    } else if (c == '"' && (is_quoted || Trim(field).empty())) {
      is_quoted = !is_quoted;
      if (is_quoted) field.clear();
    } else if (is_quoted || (c != separator && !is_line_end)) {
      field += c;
    } else {
      if (field.starts_with('\'') && IsSpreadsheetFormula(field)) field.erase(0, 1);
      row.fields.push_back(std::exchange(field, {}));
      if (!is_line_end) continue;
      if (!std::ranges::all_of(row.fields, &std::string_view::empty, Trim))
        rows.push_back(std::move(row));
      row = {line_number};
    }
  }
  if (is_quoted) throw UserError("{}:{}: a quote is never closed", source_name, row.line_number);
  return rows;
}

}  // namespace baton
