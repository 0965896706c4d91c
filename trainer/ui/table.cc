#include "trainer/ui/table.h"

#include <algorithm>
#include <format>
#include <map>

#include "base/strings.h"
#include "base/text_bytes.h"

namespace baton {
namespace {

size_t CountCodePoints(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; });
}

std::string JoinCellText(const std::string& text, const std::string& detail) {
  return detail.empty() ? text : text + " " + detail;
}

std::string EscapeLatex(std::string_view text) {
  // A bracket or star at the start of a row would be read as an argument of the preceding \\.
  static const std::map<char, std::string_view> replacements = {{'\\', R"(\textbackslash{})"},
                                                                {'~', R"(\textasciitilde{})"},
                                                                {'^', R"(\textasciicircum{})"},
                                                                {'<', R"(\textless{})"},
                                                                {'>', R"(\textgreater{})"},
                                                                {'|', R"(\textbar{})"},
                                                                {'[', "{[}"},
                                                                {']', "{]}"},
                                                                {'*', "{*}"},
                                                                {'\n', " "}};
  std::string escaped;
  for (const char c : RemoveControlCharacters(text)) {
    if (const auto found = replacements.find(c); found != replacements.end()) {
      escaped += found->second;
      continue;
    }
    if (std::string_view("&%$#_{}").contains(c)) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

}  // namespace

std::string FormatText(const Table& table) {
  std::vector<std::vector<std::string>> lines(1);
  for (const Table::Column& column : table.columns) lines[0].push_back(column.header);
  for (const Table::Row& row : table.rows) {
    std::vector<std::string>& line = lines.emplace_back();
    for (const Table::Cell& cell : row.cells) line.push_back(JoinCellText(cell.text, cell.detail));
  }
  std::vector<size_t> widths(table.columns.size());
  for (const std::vector<std::string>& line : lines) {
    for (size_t i = 0; i < line.size(); ++i)
      widths[i] = std::max(widths[i], CountCodePoints(line[i]));
  }
  std::string text = table.caption + "\n";
  for (const std::vector<std::string>& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      text += table.columns[i].is_numeric ? std::format("{:>{}}  ", line[i], widths[i])
                                          : std::format("{:<{}}  ", line[i], widths[i]);
    }
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string FormatLatex(const Table& table) {
  std::string alignments, body;
  std::vector<std::string> headers;
  for (const Table::Column& column : table.columns) {
    alignments += column.is_numeric ? 'r' : 'l';
    headers.push_back(EscapeLatex(column.header));
  }
  for (const Table::Row& row : table.rows) {
    std::vector<std::string> cells;
    for (const Table::Cell& cell : row.cells) {
      const std::string text = EscapeLatex(cell.text);
      cells.push_back(JoinCellText(
          cell.is_best ? std::format(R"(\textbf{{{}}})", text) : text,
          cell.detail.empty() ? ""
                              : std::format(R"({{\scriptsize {}}})", EscapeLatex(cell.detail))));
    }
    body += JoinStrings(cells, " & ") + " \\\\\n";
  }
  return std::format(R"(% Needs the packages booktabs and graphicx.
\begin{{table}}
\centering
\caption{{{}}}
\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{%
\begin{{tabular}}{{{}}}
\toprule
{} \\
\midrule
{}\bottomrule
\end{{tabular}}}}
\end{{table}}
)",
                     EscapeLatex(table.caption), alignments, JoinStrings(headers, " & "), body);
}

}  // namespace baton
