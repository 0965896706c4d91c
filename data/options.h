// The `data` section of the config, and task names.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// The value of DataOptions::stories or DataOptions::noise that selects the built-in generator.
inline constexpr std::string_view kBuiltin = "builtin";

// The current value of DataOptions::version.
inline constexpr int64_t kDataVersion = 2;

// Task ids 1 to 20 are bAbI's qa1 to qa20.
inline constexpr int kBabiTaskCount = 20;
// The tasks with ids from 21. The first three are story tasks, like bAbI's. Ids seed the test
// samples, so a new task goes at the end.
inline constexpr std::array<std::string_view, 15> kNamedTasks = {
    "memorize", "detect",   "reasoning", "copy",     "reverse", "retrieval", "quadratic", "text",
    "records",  "remember", "rewrite",   "manyshot", "passkey", "multikey",  "variables"};

struct WeightedTask {
  std::string name;  // "qa1" to "qa20", or one of kNamedTasks.
  double weight = 1;

  bool operator==(const WeightedTask&) const = default;
};
using TaskMix = std::vector<WeightedTask>;

// Parses comma-separated task names and ranges, each with an optional weight: "qa1", "QA1-qa10",
// "qa1:3,qa3-qa5,copy". The result has lower-case names and is sorted by task id. Throws a
// UserError for an unknown or repeated task, or a weight that is not positive.
TaskMix ParseTasks(std::string_view text);

// Returns the shortest text that ParseTasks parses to `tasks`.
std::string FormatTasks(const TaskMix& tasks);

// Returns 7 for "qa7" or "QA7", and 21 or more for kNamedTasks. Throws a UserError otherwise.
int ParseTaskId(std::string_view name);
std::string GetTaskName(int task_id);

bool IsBabiTask(std::string_view task);
// Returns true if `task` scatters a story's facts over noise, which is BABILong's term for
// distractor text.
bool IsStoryTask(std::string_view task);
// Returns true for `remember` and `rewrite`, whose evaluation lengths count pairs, not tokens.
bool IsPairTask(std::string_view task);
// Returns true for `passkey`, `multikey` and `variables`, which hide facts in data.haystack.
bool IsNeedleTask(std::string_view task);
// Returns true for the story and needle tasks, whose facts have a depth in a context of any length.
bool IsLongContextTask(std::string_view task);
bool HasLongContextTask(const TaskMix& tasks);
bool HasTask(const TaskMix& tasks, std::string_view task);
// Returns true if any of `tasks` is a story task.
bool HasStoryTask(const TaskMix& tasks);

// A file, a directory or a glob pattern, and its share of the samples of a task.
struct WeightedPath {
  std::string path;
  double weight = 1;

  bool operator==(const WeightedPath&) const = default;
};
using PathMix = std::vector<WeightedPath>;

// data.fields: the lower-case names that the user's files have for the fields of a record.
struct FieldNames {
  std::string text = "text";
  std::string prompt = "prompt";
  std::string completion = "completion";
  std::string label = "label";
  std::string messages = "messages";

  bool operator==(const FieldNames&) const = default;
};

// A part of a context, as fractions of its length.
struct FractionRange {
  double begin = 0;
  double end = 1;
  bool operator==(const FractionRange&) const = default;
};

// The entities that get other names in the stories.
enum class RenameMode { kNone, kNames, kObjects, kPlaces, kAll };
// The whitespace before a statement in training: spaces and line breaks, or a single space.
enum class SeparatorStyle { kVaried, kSpace };
// Whether "<|endoftext|>" in input text is encoded as ordinary text or as that control token.
enum class SpecialTokenMode { kText, kControl };
// The filler of a needle task: one repeated line, data.noise, or needles with other keys.
enum class HaystackKind { kRepeat, kNoise, kNeedles };
enum class NeedleKeyType { kWords, kUuids };
enum class NeedleValueType { kNumbers, kUuids };

// A member's comment starts with its config key where the names differ.
struct DataOptions {
  TaskMix tasks = {{"qa1", 1}};
  std::string stories = "builtin";  // Or a bAbI directory.
  std::string noise = "builtin";    // Or a corpus path, with or without train/ and test/.
  std::string tokenizer = "auto";   // Or the path of a tokenizer.json.
  int64_t vocab_size = 4096;        // data.vocabulary: of a tokenizer trained on the data.
  // A sample of n segments of L tokens has nL - margin context tokens (20 in the published recipe).
  // If empty (`random`), a sample ends at a random offset in its last segment.
  std::optional<int64_t> margin;
  bool trim_question = true;       // Strips the whitespace around a question.
  double held_out_fraction = 0.1;  // data.held_out: the training data kept for validation.
  // data.cache: holds tokenized corpora. If empty, $BATON_CACHE or the user's cache directory.
  std::string cache_directory;

  bool question_first = false;  // Also puts the question at the start of the context.
  FractionRange fact_range;     // data.span: the part of the context that receives the facts.
  RenameMode rename = RenameMode::kNone;
  // data.retellings: extra copies of each training story, with permuted entity names.
  int64_t permuted_copy_count = 0;

  PathMix text_paths;     // data.text: the corpora of the task `text`. If empty, `noise`.
  PathMix records_paths;  // data.records: the data sets of the task `records`.
  FieldNames fields;
  // The task `text` reads a corpus as one sequence, so a sample may span several documents.
  bool joins_documents = false;

  int64_t max_symbols = 24;  // data.symbols: digits in the tasks `copy` and `reverse`.
  int64_t max_pairs = 4;     // data.pairs: key-value pairs in `retrieval` and the pair tasks.
  // data.key_symbols and data.value_symbols: the hexadecimal digits of a pair task's key and value.
  int64_t key_length = 3;
  int64_t value_length = 1;

  std::optional<HaystackKind> haystack;  // If empty (`auto`), see GetHaystackKind().
  int64_t needle_count = 4;              // data.needles: in `multikey`, besides the haystack's.
  NeedleKeyType key_type = NeedleKeyType::kWords;
  NeedleValueType value_type = NeedleValueType::kNumbers;
  int64_t chain_count = 1;  // data.chains: the chains of assignments in `variables`.
  int64_t hop_count = 4;    // data.hops: the assignments in a chain after the first.

  SeparatorStyle separators = SeparatorStyle::kVaried;
  SpecialTokenMode special_tokens = SpecialTokenMode::kText;
  std::string chat_template = "auto";  // Or a built-in name, a Jinja file or a model directory.
  // Versions the rules that turn files into samples. Runs started by Baton 0.5.0 have version 1.
  int64_t version = kDataVersion;

  bool operator==(const DataOptions&) const = default;
};

// Returns options.haystack, or else the haystack that the needle task `task` was published with.
HaystackKind GetHaystackKind(const DataOptions& options, std::string_view task);
// Returns true if a story task or a needle task of options.tasks reads options.noise.
bool ReadsNoise(const DataOptions& options);

// Returns the token count of "KEY:VALUE," in a pair task.
inline int64_t CountTokensPerPair(const DataOptions& options) {
  return options.key_length + options.value_length + 2;
}

}  // namespace baton
