#include "trainer/report/score_tables.h"

#include <array>
#include <cmath>
#include <format>
#include <set>
#include <utility>

#include "data/options.h"
#include "trainer/report/score_columns.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

// BABILong results with a GPT-2 backbone, from Kuratov et al. (2024) and Rodkin et al. (2024).
struct PublishedResult {
  const char* name;
  int last_task;              // The result is the mean over qa1 to this task.
  std::vector<int> accuracy;  // In %, at each of kPublishedLengths.
};
constexpr std::array kPublishedLengths = {"4k", "32k", "128k", "1M", "10M"};

std::vector<PublishedResult> ListPublishedResults() {
  return {{"RMT", 1, {100, 99, 94, 84, 66}},
          {"ARMT", 1, {100, 100, 100, 99, 89}},
          {"RMT", 5, {92, 78, 59, 43, 34}},
          {"ARMT", 5, {98, 98, 97, 93, 77}},
          {"multi-task RMT (our mean of its logs)", 10, {80, 60, 45}}};
}

// A missing metric is null in a stored entry, and NaN in one that ToJson() has just built.
double GetNumberOrNan(const Json& value) { return value.is_number() ? value.get<double>() : NAN; }

Table::Cell MakeFractionCell(double fraction, std::string detail = "") {
  return {std::format("{:.1f}", 100 * fraction), std::move(detail), fraction, fraction};
}

// Returns the entry's exact match with its interval, or else its perplexity, or else an empty cell.
Table::Cell MakeEntryCell(const Json* entry) {
  if (entry == nullptr) return {};
  if (entry->contains("exact_match_interval")) {
    const auto [low, high] = entry->at("exact_match_interval").get<std::pair<double, double>>();
    return MakeFractionCell(
        entry->at("exact_match"),
        std::format("[{:.0f}, {:.0f}], n = {}", 100 * low, 100 * high,
                    entry->value("exact_match_samples", entry->at("samples")).dump()));
  }
  const double perplexity = GetNumberOrNan(entry->value("perplexity", Json()));
  if (!std::isfinite(perplexity)) return {};
  return {std::format("perplexity {:.2f}", perplexity),
          std::format("({:.3f} bits per byte)", entry->at("bits_per_byte").get<double>()),
          perplexity};
}

// Returns the mean exact match of qa1 to `last_task` at `length`; an empty cell if one is missing.
Table::Cell MakeMeanCell(const ScoreEntries& entries, int last_task, const std::string& length) {
  double mean = 0;
  for (int task = 1; task <= last_task; ++task) {
    const Json* entry = FindEntry(entries, GetTaskName(task), length);
    if (entry == nullptr || std::isnan(GetNumberOrNan(entry->at("exact_match")))) return {};
    mean += entry->at("exact_match").get<double>() / last_task;
  }
  return MakeFractionCell(mean);
}

Table MakeEmptyLengthTable(const std::string& title, std::string caption,
                           const std::vector<std::string>& label_headers,
                           std::vector<std::string> lengths) {
  Table table{title, title, std::move(caption), {}, label_headers.size()};
  for (const std::string& header : label_headers) table.columns.push_back({header});
  for (const std::string& length : SortLengths(std::move(lengths)))
    table.columns.push_back({length, /*is_numeric=*/true});
  return table;
}

}  // namespace

Table::Cell MakeScoreCell(Metric metric, double value) {
  if (metric != Metric::kBitsPerByte) return MakeFractionCell(value);
  return {.text = std::format("{:.3f}", value), .value = value};
}

Table MakeAccuracyTable(const ScoreEntries& entries, bool with_published) {
  std::set<std::pair<int, std::string>> tasks;
  std::vector<std::string> lengths;
  for (const Json& entry : entries) {
    const std::string task = entry.at("task");
    tasks.emplace(task == "other" ? 0 : ParseTaskId(task), task);
    lengths.push_back(entry.at("length"));
  }
  std::vector<PublishedResult> published = ListPublishedResults();
  std::erase_if(published, [&](const PublishedResult& row) {
    return !with_published || std::ranges::count_if(tasks, [&](const auto& task) {
                                return task.first >= 1 && task.first <= row.last_task;
                              }) < row.last_task;
  });
  std::string caption = "Exact match in %, with its 95% interval and the number of samples.";
  if (!published.empty()) {
    lengths.append_range(kPublishedLengths);
    caption +=
        " The published rows are of GPT-2, trained for hours on GPUs, with lengths in its tokens "
        "(Kuratov et al., 2024; Rodkin et al., 2024).";
  }
  Table table = MakeEmptyLengthTable("Accuracy", caption, {"task"}, lengths);
  const auto add_row = [&](const std::string& name, const auto& make_cell) {
    std::vector<Table::Cell>& cells = table.rows.emplace_back().cells;
    cells.push_back({name});
    for (const Table::Column& column : table.columns | std::views::drop(1))
      cells.push_back(make_cell(column.header));
  };
  for (const auto& [task_id, task] : tasks) {
    add_row(task, [&](const std::string& length) {
      return MakeEntryCell(FindEntry(entries, task, length));
    });
  }
  for (int previous_last_task = 1; const PublishedResult& row : published) {
    const std::string task_label =
        row.last_task == 1 ? "qa1" : std::format("mean of qa1-qa{}", row.last_task);
    if (std::exchange(previous_last_task, row.last_task) != row.last_task)
      add_row(task_label, [&](const std::string& length) {
        return MakeMeanCell(entries, row.last_task, length);
      });
    add_row(std::format("{}, published {}", task_label, row.name), [&](const std::string& length) {
      const size_t i = std::ranges::find(kPublishedLengths, length) - kPublishedLengths.begin();
      if (i >= row.accuracy.size()) return Table::Cell();
      Table::Cell cell = MakeFractionCell(row.accuracy[i] / 100.0);
      cell.text = std::to_string(row.accuracy[i]);
      return cell;
    });
  }
  return table;
}

Table MakeScoreTable(const std::string& title, const std::vector<Score>& scores) {
  const bool has_groups = std::ranges::any_of(scores, IsGroupScore);
  std::vector<std::string> headers = {"task", "metric"};
  if (has_groups) headers.emplace_back("group");
  Table table = MakeEmptyLengthTable(title, "Each score with its number of samples.", headers,
                                     ListDistinct(scores, &Score::length));
  std::map<std::vector<std::string>, size_t> row_indices;
  for (const Score& score : scores) {
    std::vector labels = {score.task, MakeScoreColumn(PlotRole::kDetail, score.metric).header};
    if (has_groups)
      labels.push_back(IsGroupScore(score) ? score.group_field + " = " + score.group_value : "");
    const auto [row_index, is_new] = row_indices.try_emplace(labels, table.rows.size());
    if (is_new) {
      table.rows.push_back({std::vector<Table::Cell>(table.columns.size())});
      for (size_t i = 0; i < labels.size(); ++i) table.rows.back().cells[i].text = labels[i];
    }
    const auto column = std::ranges::find(table.columns, score.length, &Table::Column::header);
    Table::Cell& cell = table.rows[row_index->second].cells[column - table.columns.begin()];
    cell = MakeScoreCell(score.metric, score.value);
    if (score.sample_count > 0) cell.detail = std::format("(n = {})", score.sample_count);
  }
  return table;
}

}  // namespace baton
