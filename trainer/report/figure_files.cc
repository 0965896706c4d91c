#include "trainer/report/figure_files.h"

#include <cmath>
#include <map>
#include <set>

#include "base/digest.h"
#include "base/error.h"
#include "base/file_memo.h"
#include "base/files.h"
#include "base/logging.h"
#include "base/strings.h"
#include "data/formats/csv.h"
#include "data/formats/unicode.h"
#include "trainer/report/page_json.h"
#include "trainer/report/svg_renderer.h"

namespace baton {
namespace {

// Lists the files that WriteFigureFiles() may replace, in the format of sha256sum.
constexpr const char* kChecksumFileName = ".baton-figures.sha256";

using FileContents = std::map<std::string, std::string>;  // By file name.

// Formats an array of numbers, strings and nulls. Only strings are guarded against evaluation as
// formulas, so that a negative number stays a number.
std::string FormatDataLine(const nlohmann::ordered_json& row) {
  std::vector<std::string> fields;
  for (const nlohmann::ordered_json& value : row) {
    std::string& field = fields.emplace_back();
    if (value.is_string()) {
      field = FormatCsvLine({ReplaceInvalidUtf8(value.get<std::string>())});
      field.pop_back();
    } else if (value.is_number_float()) {
      if (std::isfinite(value.get<double>())) field = FormatValue(value.get<double>());
    } else if (!value.is_null()) {
      field = value.dump();
    }
  }
  return JoinStrings(fields, ",") + '\n';
}

std::string FormatFigureCsv(const Figure& figure) {
  std::string csv = FormatDataLine(figure.headers);
  for (const nlohmann::ordered_json& row : figure.rows) csv += FormatDataLine(row);
  return csv;
}

// A number is written as it is shown, so that it has the unit that the table's caption names. One
// that is shown with a suffix, such as "1.5M" or "2m05s", is written as its value.
nlohmann::ordered_json GetCsvValue(const Table::Cell& cell, const Table::Column& column) {
  if (!column.is_numeric) return cell.text;
  if (const std::optional<double> number = ParseNumber<double>(cell.text)) return *number;
  if (cell.value) return *cell.value;
  return cell.text == "-" ? "" : cell.text;
}

// A column whose cells have details is followed by a column for those.
std::string FormatTableCsv(const Table& table) {
  std::vector<nlohmann::ordered_json> lines(table.rows.size() + 1);
  for (size_t column = 0; column < table.columns.size(); ++column) {
    const bool has_details = std::ranges::any_of(
        table.rows, [&](const Table::Row& row) { return !row.cells[column].detail.empty(); });
    lines[0].push_back(table.columns[column].header);
    if (has_details) lines[0].push_back(table.columns[column].header + " (detail)");
    for (size_t row = 0; row < table.rows.size(); ++row) {
      const Table::Cell& cell = table.rows[row].cells[column];
      lines[row + 1].push_back(GetCsvValue(cell, table.columns[column]));
      if (has_details) lines[row + 1].push_back(cell.detail);
    }
  }
  std::string csv;
  for (const nlohmann::ordered_json& line : lines) csv += FormatDataLine(line);
  return csv;
}

FileContents RenderFigureFiles(const Report& report) {
  FileContents files;
  const auto add_file = [&](const std::string& name, std::string content) {
    CHECK(!name.contains('/') && files.emplace(name, std::move(content)).second)
        << "the file name " << name << " has a slash or is not unique";
  };
  std::vector<std::string> figure_names, figures;
  for (const Section& section : report.sections) {
    for (const ReportBlock& block : section.blocks) {
      if (const auto* figure = std::get_if<Figure>(&block)) {
        add_file(figure->name + ".csv", FormatFigureCsv(*figure));
        figure_names.push_back(figure->name);
        figures.push_back(SerializePageJson(ToJson(*figure)));
      } else if (const auto* linked = std::get_if<LinkedTable>(&block)) {
        add_file(linked->table.name + ".csv", FormatTableCsv(linked->table));
        add_file(linked->table.name + ".tex", FormatLatex(linked->table));
      }
    }
  }
  for (size_t index = 0; std::string& svg : RenderSvgFiles(figures))
    add_file(figure_names[index++] + ".svg", std::move(svg));
  return files;
}

std::string FormatChecksumLine(std::string_view digest, std::string_view name) {
  return std::format("{}  {}", digest, name);
}

}  // namespace

void WriteFigureFiles(const Report& report, const std::filesystem::path& directory) {
  namespace fs = std::filesystem;
  const FileContents files = RenderFigureFiles(report);
  const fs::path checksum_path = directory / kChecksumFileName;
  const std::string stored_text =
      fs::exists(checksum_path) ? ReadTextFile(checksum_path, 1 << 26) : "";
  std::set<std::string> checksums;
  for (const std::string_view line : SplitString(stored_text, '\n'))
    if (!line.empty()) checksums.emplace(line);

  std::vector<std::string> replaced_checksums;
  for (const auto& [name, content] : files) {
    const fs::path path = directory / name;
    const std::string checksum = FormatChecksumLine(Digest().Update(content).FinalizeHex(), name);
    checksums.insert(checksum);
    if (!fs::exists(fs::symlink_status(path))) continue;
    const std::string old_checksum =
        fs::is_regular_file(path) ? FormatChecksumLine(HashFile(path), name) : "";
    if (!checksums.contains(old_checksum)) {
      throw UserError(
          "{} exists, and was edited or not written by --figures; move it, or give another "
          "directory",
          path.string());
    }
    if (old_checksum != checksum) replaced_checksums.push_back(old_checksum);
  }

  std::error_code error;
  fs::create_directories(directory, error);
  if (error) throw UserError("can't create {}: {}", directory.string(), error.message());
  // Both versions of each file are listed until all are written, so that a killed call can be
  // repeated.
  WriteFileAtomically(checksum_path, JoinStrings(checksums, "\n") + '\n');
  for (const auto& [name, content] : files) WriteFileAtomically(directory / name, content);
  for (const std::string& checksum : replaced_checksums) checksums.erase(checksum);
  WriteFileAtomically(checksum_path, JoinStrings(checksums, "\n") + '\n');
}

}  // namespace baton
