#include "data/babi/stories.h"

#include <algorithm>
#include <format>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"
#include "data/babi/story_generator.h"
#include "data/formats/unicode.h"
#include "data/options.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

constexpr int64_t kMaxFileBytes = 256 << 20;

// Returns the index of the last statement whose line number is in the space-separated `list`, or
// -1.
int64_t FindLastSupportingFact(std::string_view list,
                               const std::vector<int64_t>& statement_numbers) {
  int64_t last = -1;
  for (const std::string_view part : SplitString(list, ' ')) {
    const int64_t number = ParseNumber<int64_t>(part).value_or(0);
    const auto it = std::ranges::lower_bound(statement_numbers, number);
    if (it != statement_numbers.end() && *it == number)
      last = std::max(last, it - statement_numbers.begin());
  }
  return last;
}

// Adds the statement or question in `text`, a line without its number, to `story`. Returns an error
// message, or an empty string. `statement_numbers` are the line numbers of story.statements.
std::string_view ParseStoryLine(std::string_view text,
                                const std::vector<int64_t>& statement_numbers, Story& story) {
  const std::vector<std::string_view> fields = SplitString(text, '\t');
  const bool is_question = fields[0].contains('?');
  if (fields.size() == 1 && !is_question) {
    story.statements.emplace_back(text);
    return "";
  }
  if (!is_question || fields.size() < 2 || fields.size() > 3 || Trim(fields[1]).empty()) {
    return "a question's line is its number, the question with its '?', a tab and the answer";
  }
  if (std::ranges::all_of(fields[1], [](char c) { return IsDigit(c) || c == ' '; }) &&
      fields.size() == 2) {
    return "the question has supporting facts but no answer";
  }
  if (story.statements.empty()) return "the question has no statement before it";
  story.queries.push_back(
      {std::ssize(story.statements), std::string(fields[0]), std::string(Trim(fields[1])),
       fields.size() == 3 ? FindLastSupportingFact(fields[2], statement_numbers) : -1});
  return "";
}

// Returns the file qa<task_id>_*_<split>.txt in `directory`, or an empty path.
fs::path FindTaskFile(const fs::path& directory, int task_id, Split split) {
  fs::path match;
  std::error_code error_code;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, error_code)) {
    const std::string name = ToLower(entry.path().filename().string());
    if (!name.starts_with(std::format("qa{}_", task_id)) ||
        !name.ends_with(std::format("_{}.txt", GetSplitName(split)))) {
      continue;
    }
    if (!match.empty()) {
      throw UserError("data.stories: both {} and {} match the task and split; remove one",
                      match.string(), entry.path().string());
    }
    match = entry.path();
  }
  return match;
}

}  // namespace

std::vector<Story> ReadStories(const fs::path& file) {
  const std::string text = ReadTextFile(file, kMaxFileBytes);
  std::vector<Story> stories;
  int64_t line_number = 0;
  int64_t previous_number = 0;
  std::vector<int64_t> statement_numbers;
  for (std::string_view line : SplitString(text, '\n')) {
    ++line_number;
    line = Trim(line);
    if (line.empty()) continue;
    const auto throw_parse_error = [&](std::string_view problem) {
      throw UserError("{}:{}: {}", file.string(), line_number, problem);
    };
    if (!IsUtf8(line)) throw_parse_error(kNotUtf8Message);
    const size_t digit_count = std::ranges::find_if(line, IsSpace) - line.begin();
    const std::optional<int64_t> number = ParseNumber<int64_t>(line.substr(0, digit_count));
    if (!number || digit_count == line.size())
      throw_parse_error("a bAbI line is a number, a space and a sentence");
    if (line.contains('\r')) throw_parse_error("lines must end with LF or CRLF, not CR");
    if (*number != 1 && *number != previous_number + 1) {
      throw_parse_error(
          std::format("the line is numbered {}, but must be {}, or 1 to start a story", *number,
                      previous_number + 1));
    }
    previous_number = *number;
    if (*number == 1) {
      stories.emplace_back();
      statement_numbers.clear();
    }
    const std::string_view problem =
        ParseStoryLine(Trim(line.substr(digit_count)), statement_numbers, stories.back());
    if (!problem.empty()) throw_parse_error(problem);
    statement_numbers.resize(stories.back().statements.size(), *number);
  }
  std::erase_if(stories, [](const Story& story) { return story.queries.empty(); });
  if (stories.empty()) throw UserError("{} has no questions", file.string());
  return stories;
}

fs::path FindStoriesFile(const fs::path& directory, int task_id, Split split) {
  std::error_code error;
  const fs::path canonical_path = fs::canonical(directory, error);
  if (error || !fs::is_directory(canonical_path)) {
    throw UserError("data.stories: {} is not a directory; give a bAbI directory, or {}",
                    directory.string(), kBuiltin);
  }
  std::vector<fs::path> search_directories = {directory, directory / "en-10k", directory / "en"};
  if (canonical_path.filename() == "en-10k")
    search_directories.push_back(canonical_path.parent_path() / "en");
  for (const fs::path& search_directory : search_directories) {
    if (fs::path file = FindTaskFile(search_directory, task_id, split); !file.empty()) return file;
  }
  throw UserError("data.stories: there is no qa{}_*_{}.txt in {}, or in its en-10k/ or en/",
                  task_id, GetSplitName(split), directory.string());
}

std::vector<Story> LoadStories(const std::string& source, std::string_view task, Split split,
                               std::vector<std::string>& notes) {
  const bool is_builtin = source == kBuiltin;
  const fs::path file = is_builtin ? fs::path() : FindStoriesFile(source, ParseTaskId(task), split);
  if (file.parent_path().filename() == "en" && !fs::equivalent(file.parent_path(), source)) {
    notes.push_back(std::format("{} has no 10k file, so it uses {}", task, file.string()));
  }
  std::vector<Story> stories =
      is_builtin ? GenerateStories(ParseTaskId(task), split) : ReadStories(file);
  size_t question_count = 0;
  for (const Story& story : stories) question_count += story.queries.size();
  notes.push_back(std::format("data.stories: {} {} questions of {} from {}", question_count,
                              GetSplitName(split), task,
                              is_builtin ? "the built-in stories" : file.string()));
  return stories;
}

}  // namespace baton
