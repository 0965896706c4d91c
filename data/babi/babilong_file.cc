#include "data/babi/babilong_file.h"

#include <algorithm>
#include <compare>
#include <regex>

#include "base/strings.h"
#include "data/babi/solver.h"
#include "data/corpus/data_path.h"
#include "data/formats/input_stream.h"
#include "data/length.h"
#include "data/options.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Returns the lower-case alphanumeric runs of the file's stem, then of its directory's name.
std::vector<std::string> SplitPathIntoWords(const fs::path& path) {
  std::string names = ToLower(RemoveCompressionSuffix(path).stem().string() + ' ' +
                              absolute(path).parent_path().filename().string());
  std::ranges::replace_if(names, [](char c) { return !IsLetter(c) && !IsDigit(c); }, ' ');
  const std::vector<std::string_view> parts = SplitString(names, ' ');
  return {parts.begin(), parts.end()};
}

// Returns the visible files under `directory` with one of `extensions`, or none if it is a file.
Paths ListInputFiles(const fs::path& directory, const std::vector<std::string>& extensions) {
  Paths files;
  std::error_code not_a_directory;
  for (const fs::path& file : fs::recursive_directory_iterator(directory, not_a_directory)) {
    const std::string extension = GetDataExtension(file);
    // Only record files are read through a decompressor, and CSV files are not.
    const bool is_readable = extension == GetLowerCaseExtension(file) ||
                             std::ranges::contains(kDataExtensions, extension);
    if (is_readable && !file.filename().string().starts_with('.') &&
        std::ranges::contains(extensions, extension))
      files.push_back(file);
  }
  return RemoveCompressedCopies(files);
}

// Ordered by length, then task, then path.
struct InputFile {
  int64_t length = 0;
  int task_id = 0;
  std::string path;

  auto operator<=>(const InputFile&) const = default;
};

}  // namespace

std::string InferTask(const BabilongRecord& record) {
  const int task_id = BabiSolver::FindFirstTaskId(record.question);
  // qa6, qa9 and qa10 ask the same questions, and differ in their statements.
  if (task_id == 6) {
    const std::string& input = record.input;
    if (input.contains(" is either in the ")) return "qa10";
    if (input.contains(" is no longer in the ") || input.contains(" is not in the ")) return "qa9";
  }
  return task_id == 0 ? "" : GetTaskName(task_id);
}

FileNameInfo ParseFileName(const fs::path& path) {
  FileNameInfo info;
  for (const std::string& part : SplitPathIntoWords(path)) {
    if (part.size() < 2) continue;
    const int task_id = part.starts_with("qa") ? ParseNumber<int>(part.substr(2)).value_or(0) : 0;
    if (info.task.empty() && task_id >= 1 && task_id <= kBabiTaskCount)
      info.task = GetTaskName(task_id);
    const std::string digits = part.substr(0, part.size() - 1);
    if (info.length.empty() && ParseNumber<int>(digits) &&
        (part.back() == 'k' || part.back() == 'm')) {
      info.length = digits + (part.back() == 'k' ? 'k' : 'M');
    }
  }
  // Baton names its output files TASK-LENGTH or TASK_LENGTH_SETTING, for any task and length.
  static const std::regex name_pattern(
      R"(([a-z]+|qa\d\d?)[-_]([1-9]\d{0,8}(?:seg)?|\d{1,6}[km])(?:[._](.+))?)", std::regex::icase);
  std::smatch match;
  const std::string stem = RemoveCompressionSuffix(path).stem();
  if (std::regex_match(stem, match, name_pattern)) {
    const std::string task = ToLower(match.str(1));
    if (std::ranges::contains(kNamedTasks, task)) info.task = task;
    if (info.task == task) info = {task, FormatLength(ParseSampleLength(match.str(2))), match[3]};
  }
  return info;
}

std::string ResolveFileTask(const fs::path& path, std::string_view requested_task) {
  if (requested_task.empty()) return ParseFileName(path).task;
  std::string task = GetTaskName(ParseTaskId(requested_task));
  // A directory counts only if its whole name is the task: qa1/4k.json, but not qa1-run/4k.json.
  std::string named_task = ParseFileName("/" / path.filename()).task;
  if (named_task.empty() &&
      ToLower(absolute(path).parent_path().filename().string()) == ParseFileName(path).task)
    named_task = ParseFileName(path).task;
  if (!named_task.empty() && named_task != task) {
    throw UserError(
        "the task {} was requested, but the path {} names {}; rename the file if that is wrong",
        task, path.string(), named_task);
  }
  return task;
}

std::vector<std::string> ExpandInputPaths(const std::vector<std::string>& paths,
                                          const std::vector<std::string>& extensions,
                                          const TaskMix& tasks) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::vector<InputFile> matches;
    if (!fs::is_directory(path)) matches.push_back({.path = path});
    for (const fs::path& file : ListInputFiles(path, extensions)) {
      const auto [task, length, setting] = ParseFileName(file);
      if (!tasks.empty() && !task.empty() && !HasTask(tasks, task)) continue;
      matches.push_back({.length = length.empty() ? 0 : ParseSampleLength(length).count,
                         .task_id = task.empty() ? 0 : ParseTaskId(task),
                         .path = file.string()});
    }
    if (matches.empty())
      throw UserError("{} has no file{} that ends in {}", path,
                      tasks.empty() ? "" : " of " + FormatTasks(tasks),
                      JoinStrings(extensions, " or "));
    std::ranges::sort(matches);
    for (const InputFile& match : matches) files.push_back(match.path);
  }
  return files;
}

BabilongFile::BabilongFile(const fs::path& path, std::string_view task, bool reads_other_fields)
    : reader_(RecordReader::Open(path, {.strings = {"input", "question", "target"},
                                        .reads_other_fields = reads_other_fields})),
      task_(ResolveFileTask(path, task)) {}

std::optional<BabilongRecord> BabilongFile::ReadNext() {
  std::optional<Record> source;
  while ((source = reader_->ReadNext())) {
    // Skipping a malformed record would change the test set.
    if (!source->problem.empty()) reader_->ThrowRecordError(source->problem);
    std::string problem = FindUnusableField(*source, {"target"});
    for (const char* name : {"question", "input"}) {  // Both must be present, but may be empty.
      if (!source->fields.contains(name)) problem = FindUnusableField(*source, {name});
    }
    if (skipped_.CountRecord(*reader_, problem)) break;
  }
  if (!source) return std::nullopt;
  BabilongRecord record{std::move(source->fields["input"]), source->fields["question"],
                        std::string(Trim(source->fields["target"])), task_,
                        std::move(source->other_fields_json)};
  if (record.task.empty()) record.task = InferTask(record);
  record.target = CanonicalizeTarget(record.task, record.target);
  return record;
}

Question TokenizeRecord(const BabilongRecord& record, const Tokenizer& tokenizer,
                        const SpecialTokens& special_tokens, bool trim_question) {
  Question question{
      .prompt = Sample(special_tokens.PrependBos(tokenizer.Encode(record.input)), 0),
      .task = record.task,
      .text = trim_question ? std::string(Trim(record.question)) : record.question,
      .target = record.target,
      // Allows for EOS, and for a leading space or line break.
      .min_decode_tokens = std::ssize(special_tokens.EncodeAnswer(record.target, tokenizer)) + 2,
      .trims_output = record.task.empty() || !IsStoryTask(record.task),
      .is_free_form = record.task.empty() && special_tokens.classes.empty(),
      .fields_json = record.fields_json};
  question.prompt.Append(special_tokens.EncodeQuestion(question.text, tokenizer));
  return question;
}

}  // namespace baton
