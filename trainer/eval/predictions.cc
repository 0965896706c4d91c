#include "trainer/eval/predictions.h"

#include <algorithm>
#include <format>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/files.h"
#include "base/strings.h"
#include "data/babi/babilong_file.h"
#include "data/formats/csv.h"
#include "data/formats/unicode.h"
#include "trainer/eval/file_entries.h"
#include "trainer/eval/score_groups.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = 256 << 20;

// Returns the first separator character on the header line of `text`, or ',' if there is none. A
// spreadsheet program may have changed the separator, and added a title above the header.
char DetectSeparator(const std::string& text) {
  const std::string head = ToLower(text.substr(0, 1 << 16));
  const size_t output_offset = head.find("output", head.rfind('\n', head.find("target")) + 1);
  const size_t separator_offset = head.find_first_of(",;\t|", head.rfind('\n', output_offset) + 1);
  return separator_offset != std::string::npos ? text[separator_offset] : ',';
}

// Returns the index of the field `name` in `row`, ignoring case and padding; the field count if it
// is absent.
int64_t FindColumn(const CsvRow& row, std::string_view name) {
  const auto normalize = [](const std::string& field) { return ToLower(Trim(field)); };
  return std::ranges::find(row.fields, name, normalize) - row.fields.begin();
}

bool IsHeader(const CsvRow& row) {
  return std::max({FindColumn(row, "target"), FindColumn(row, "output"),
                   FindColumn(row, "question")}) < std::ssize(row.fields);
}

// Returns the cells of `row` under the other named columns of `header`, as a JSON object. A blank
// cell is null, and one that is a JSON number is that number, so that groups sort by value.
std::string FormatOtherCells(const CsvRow& header, const CsvRow& row) {
  auto fields = nlohmann::ordered_json::object();
  for (const auto& [column, cell] : std::views::zip(header.fields, row.fields)) {
    const std::string name(Trim(column)), text(Trim(cell));
    if (std::ranges::contains(std::array{"", "target", "output", "question"}, ToLower(name)))
      continue;
    const auto number = nlohmann::ordered_json::parse(ParseNumber<double>(text) ? text : "",
                                                      nullptr, /*allow_exceptions=*/false);
    fields[name] = number.is_number() ? number : nlohmann::ordered_json(text);
    if (text.empty()) fields[name] = nullptr;
  }
  return fields.dump();
}

// Scores each row of the predictions file `path`. An empty `task` is inferred from each question.
std::vector<SampleResult> ScoreFile(const std::string& path, const std::string& task) {
  const std::string text = ReadTextFile(path, kMaxFileBytes);
  if (!IsUtf8(text)) throw UserError("{}: {}", path, kNotUtf8Message);
  std::vector<CsvRow> rows = ParseCsv(text, DetectSeparator(text), path);
  const auto header = std::ranges::find_if(rows, IsHeader);
  if (header == rows.end())
    throw UserError("{} needs a header with the columns target, output and question", path);
  const int64_t target_column = FindColumn(*header, "target");
  const int64_t output_column = FindColumn(*header, "output");
  const int64_t question_column = FindColumn(*header, "question");

  // If the header's fields are padded with white space, outputs are trimmed. Otherwise white space
  // is part of the output.
  const bool is_padded = std::ranges::any_of(
      header->fields, [](const std::string& field) { return Trim(field) != field; });
  std::vector<SampleResult> results;
  for (const CsvRow& row : std::span(header + 1, rows.end())) {
    const auto is_blank = [](const std::string& field) { return Trim(field).empty(); };
    if (std::ssize(row.fields) <= std::max({target_column, output_column, question_column}) ||
        !std::ranges::all_of(row.fields | std::views::drop(header->fields.size()), is_blank)) {
      throw UserError("{}:{}: the row has {} cells, and the header {}", path, row.line_number,
                      row.fields.size(), header->fields.size());
    }
    if (is_blank(row.fields[target_column]))
      throw UserError("{}:{}: the target is empty", path, row.line_number);
    Question question{
        .task = task.empty() ? InferTask({.question = row.fields[question_column]}) : task,
        .text = row.fields[question_column]};
    const std::string& target = row.fields[target_column];
    const std::string_view output =
        is_padded ? Trim(row.fields[output_column]) : row.fields[output_column];
    // The target of a task without a story keeps its white space, as in `baton eval`.
    const bool is_verbatim =
        !is_padded && (output == target || (!question.task.empty() && !IsStoryTask(question.task)));
    question.target = is_verbatim ? target : CanonicalizeTarget(question.task, Trim(target));
    question.is_free_form = question.task.empty() || question.task == "records";
    const AnswerScore score = ScoreAnswer(question, output);
    question.is_free_form = false;
    question.target = CanonicalizeTarget(question.task, Trim(target));
    const AnswerScore canonical_score = ScoreAnswer(question, output);
    results.push_back({.task = question.task,
                       .has_answer = true,
                       .question = question.text,
                       .target = question.target,
                       .output = std::string(output),
                       .is_exact_match = score.is_exact_match,
                       .is_babilong_match = canonical_score.is_babilong_match,
                       .is_unlabelled = canonical_score.has_unknown_target,
                       .token_f1 = score.token_f1,
                       .rouge_l = score.rouge_l,
                       .details = {.fields_json = FormatOtherCells(*header, row)}});
  }
  if (results.empty()) throw UserError("{} has no predictions", path);
  return results;
}

}  // namespace

void WritePredictions(const fs::path& output_directory, const std::string& setting,
                      const std::vector<ScoreEntry>& entries) {
  std::map<std::string, std::string> files;  // The content of each file, by its stem.
  for (const ScoreEntry& entry : entries) {
    if (entry.totals.exact_match.total_count == 0) continue;
    // The leaderboard's collector splits a file name at underscores, and drops what follows a dot.
    std::string suffix = entry.setting.empty() ? "" : "-" + entry.setting;
    std::ranges::replace_if(suffix, [](char c) { return !IsLetter(c) && !IsDigit(c); }, '-');
    std::string& csv = files[std::format(
        "{}_{}_{}{}", entry.task, entry.length == "?" ? "any" : entry.length, setting, suffix)];
    if (csv.empty()) csv = FormatCsvLine({"", "target", "output", "question"});
    for (const SampleResult& result : entry.results) {
      if (!result.has_answer) continue;
      csv += FormatCsvLine(
          {std::to_string(result.sample_index), result.target, result.output, result.question});
    }
  }
  int version = 1;
  const auto get_path = [&](const std::string& stem) {
    return output_directory /
           (version == 1 ? stem + ".csv" : std::format("{}-{}.csv", stem, version));
  };
  const auto has_conflict = [&](const auto& file) {
    return fs::exists(get_path(file.first)) &&
           ReadTextFile(get_path(file.first), kMaxFileBytes) != file.second;
  };
  while (std::ranges::any_of(files, has_conflict)) ++version;
  for (const auto& [stem, csv] : files) {
    WriteFileAtomically(get_path(stem), csv);
    Log("wrote {}", get_path(stem).string());
  }
}

std::vector<ScoreEntry> ScorePredictions(const std::vector<std::string>& paths,
                                         const std::string& task,
                                         const std::vector<std::string>& group_fields) {
  std::vector<ScoreEntry> entries;
  TaskMix tasks;
  if (!task.empty()) tasks.push_back({GetTaskName(ParseTaskId(task))});
  const std::vector<std::string> files = ExpandInputPaths(paths, {".csv"}, tasks);
  const std::vector<std::string> settings = DeriveSettingNames(files);
  for (size_t index = 0; const std::string& path : files)
    entries.append_range(
        MakeFileEntries(path, settings[index++], ScoreFile(path, ResolveFileTask(path, task))) |
        std::views::as_rvalue);
  CheckGroupFields(entries, group_fields);
  for (ScoreEntry& entry : entries) entry.groups = GroupResults(entry, group_fields);
  return entries;
}

}  // namespace baton
