#include "trainer/eval/group_table.h"

#include <algorithm>
#include <format>
#include <map>
#include <ranges>
#include <tuple>

#include "base/strings.h"
#include "base/text_bytes.h"
#include "data/formats/unicode.h"
#include "trainer/eval/score.h"
#include "trainer/eval/score_groups.h"
#include "trainer/ui/table.h"

namespace baton {
namespace {

constexpr size_t kMaxGroupRows = 30;
constexpr size_t kMaxGroupLabelBytes = 40;

// The groups of one task and field at each length.
struct GroupGrid {
  struct Row {
    std::map<std::string, const ScoreGroup*> groups;  // By length.
    int64_t sample_count = 0;
  };

  std::string title, field;
  std::vector<std::string> lengths;
  std::map<std::string, Row, decltype(&IsGroupValueLess)> rows{IsGroupValueLess};  // By value.
};

// Returns an empty cell if `group` has no such score.
Table::Cell FormatGroupScore(const ScoreGroup& group, Metric metric) {
  const ScoreAccumulator& totals = group.totals;
  if (metric == Metric::kBitsPerByte)
    return {totals.scored_bytes > 0 ? std::format("{:.3f}", totals.bits_per_byte()) : ""};
  if (metric == Metric::kSymbols) {
    const bool has_several = totals.symbols.total_count > totals.sample_count;
    return {has_several ? std::format("{:.1f}", 100 * totals.symbols.value()) : ""};
  }
  MeanScore mean{1.0 * totals.exact_match.correct_count, totals.exact_match.total_count};
  if (metric == Metric::kTokenF1) mean = totals.token_f1;
  if (metric == Metric::kRougeL) mean = totals.rouge_l;
  if (metric == Metric::kRecall) mean = totals.recall;
  if (mean.count == 0) return {};
  const auto [low, high] = mean.ComputeInterval(group.distinct_count);
  return {std::format("{:.1f}", 100 * mean.value()),
          std::format("{:<14}", std::format("[{:.1f}, {:.1f}]", 100 * low, 100 * high))};
}

std::string FormatRowLabel(const GroupGrid::Row& row) {
  std::string label = RemoveControlCharacters(row.groups.begin()->second->label);
  std::ranges::replace_if(label, IsSpace, ' ');
  if (label.size() <= kMaxGroupLabelBytes) return label;
  label.resize(kMaxGroupLabelBytes);
  return label.substr(0, GetValidUtf8PrefixLength(label)) + "…";
}

// Removes all but the kMaxGroupRows largest rows, and returns a note on the others.
std::string RemoveSmallRows(GroupGrid& grid) {
  if (grid.rows.size() <= kMaxGroupRows) return "";
  std::vector<decltype(grid.rows)::iterator> rows;
  for (auto row = grid.rows.begin(); row != grid.rows.end(); ++row) rows.push_back(row);
  std::ranges::stable_sort(rows, std::greater(), [](auto row) { return row->second.sample_count; });
  int64_t sample_count = 0;
  for (const auto row : rows | std::views::drop(kMaxGroupRows)) {
    sample_count += row->second.sample_count;
    grid.rows.erase(row);
  }
  return std::format("not shown: {} with {}; --json has them all\n",
                     FormatCount(std::ssize(rows) - kMaxGroupRows, "rarer value"),
                     FormatCount(sample_count, "sample"));
}

// Appends a column with format_cell(group) for each group at `length`. Returns false if all those
// cells are empty.
bool AppendGroupColumn(const GroupGrid& grid, const std::string& length, std::string_view header,
                       const std::function<Table::Cell(const ScoreGroup&)>& format_cell,
                       Table& table) {
  table.columns.push_back({std::string(header), /*is_numeric=*/true});
  bool has_value = false;
  for (const auto& [row, table_row] : std::views::zip(grid.rows | std::views::values, table.rows)) {
    const auto group = row.groups.find(length);
    Table::Cell cell = group != row.groups.end() ? format_cell(*group->second) : Table::Cell();
    has_value = has_value || !cell.text.empty();
    table_row.cells.push_back(cell.text.empty() ? Table::Cell{"-"} : std::move(cell));
  }
  return has_value;
}

std::string FormatGroupGrid(GroupGrid grid) {
  const std::string note = RemoveSmallRows(grid);
  Table labels{.columns = {{grid.field}}};
  for (const GroupGrid::Row& row : grid.rows | std::views::values)
    labels.rows.push_back({{{FormatRowLabel(row)}}});
  const auto format_count = [](const ScoreGroup& group) {
    return Table::Cell{std::to_string(group.totals.sample_count)};
  };
  Table by_metric = labels;
  by_metric.caption = std::format("{} at {} by {}; percentages with 95% intervals", grid.title,
                                  grid.lengths[0], grid.field);
  AppendGroupColumn(grid, grid.lengths[0], "samples", format_count, by_metric);
  std::string by_length;
  for (const Metric metric : {Metric::kExactMatch, Metric::kSymbols, Metric::kRecall,
                              Metric::kTokenF1, Metric::kRougeL, Metric::kBitsPerByte}) {
    const auto format_score = [&](const ScoreGroup& group) {
      return FormatGroupScore(group, metric);
    };
    Table table = labels;
    bool has_value = false;
    for (const std::string& length : grid.lengths) {
      has_value = AppendGroupColumn(grid, length, length, format_score, table) || has_value;
      AppendGroupColumn(grid, length, "n", format_count, table);
    }
    if (!has_value) continue;
    table.caption = std::format("{} by {}: {}{}", grid.title, grid.field, GetMetricLabel(metric),
                                metric == Metric::kBitsPerByte ? ""
                                : metric == Metric::kSymbols   ? " in %"
                                                               : " in %, with its 95% interval");
    by_length += FormatText(table) + note + "\n";
    AppendGroupColumn(grid, grid.lengths[0], GetMetricLabel(metric), format_score, by_metric);
  }
  return grid.lengths.size() > 1 ? by_length : FormatText(by_metric) + note + "\n";
}

}  // namespace

std::string FormatGroupTables(const std::vector<ScoreEntry>& entries) {
  std::vector<GroupGrid> grids;
  for (const ScoreEntry& entry : entries) {
    const std::string title = FormatTaskLabel(entry.task, entry.setting);
    for (const auto& [field, groups] : entry.groups) {
      auto grid = std::ranges::find_if(grids, [&](const GroupGrid& candidate) {
        return candidate.title == title && candidate.field == field;
      });
      if (grid == grids.end()) grid = grids.insert(grid, {title, field});
      grid->lengths.push_back(entry.length);
      for (const ScoreGroup& group : groups) {
        GroupGrid::Row& row = grid->rows[group.value_json];
        row.groups[entry.length] = &group;
        row.sample_count += group.totals.sample_count;
      }
    }
  }
  std::string text;
  for (GroupGrid& grid : grids) text += FormatGroupGrid(std::move(grid));
  return text;
}

}  // namespace baton
