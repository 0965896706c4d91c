// Reads the released BABILong files (JSON or Parquet) one record at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/record_reader.h"
#include "data/options.h"
#include "data/scoring/question.h"
#include "data/tokenizer/special_tokens.h"

namespace baton {

struct BabilongRecord {
  std::string input;  // The context: facts and noise.
  std::string question;
  std::string target;
  std::string task;         // Empty if it is neither given nor inferable from the path or the text.
  std::string fields_json;  // The row's other fields, if they were requested.
};

// Infers the task among qa1 to qa10 from the wording of the question and the context, or returns
// an empty string. Tasks with the same question form have the same labels.
std::string InferTask(const BabilongRecord& record);

// The parts of a path such as qa1-8k.jsonl or qa1/8k.json. Each is empty if the path lacks it.
struct FileNameInfo {
  std::string task;
  std::string length;
  std::string setting;  // SETTING in the leaderboard's file name qa1_4k_SETTING.csv.
};
FileNameInfo ParseFileName(const std::filesystem::path& path);

// Returns `requested_task`, or if that is empty the task in `path`. Throws a UserError if they
// conflict.
std::string ResolveFileTask(const std::filesystem::path& path, std::string_view requested_task);

// Replaces each directory in `paths` with its files at any depth that have one of `extensions`,
// sorted by the length and task in their names. If `tasks` is not empty, skips a directory's files
// of other tasks. Throws a UserError for a directory without a match.
std::vector<std::string> ExpandInputPaths(const std::vector<std::string>& paths,
                                          const std::vector<std::string>& extensions,
                                          const TaskMix& tasks);

// Every rank reads every record, so that all ranks fail on a malformed one, and tokenizes only its
// own:
//   while (auto record = file.ReadNext())
//     if (index++ % world_size == rank) Evaluate(TokenizeRecord(*record, ...));
class BabilongFile {
 public:
  // If `task` is empty, it comes from `path` (qa1-8k.jsonl, qa1/4k.json), or else from InferTask.
  explicit BabilongFile(const std::filesystem::path& path, std::string_view task = "",
                        bool reads_other_fields = false);

  // Returns the next usable record, or std::nullopt at the end. Throws a UserError with the line
  // number for a malformed record.
  std::optional<BabilongRecord> ReadNext();
  // Counts the records read so far.
  const SkippedRecords& skipped() const { return skipped_; }

 private:
  std::unique_ptr<RecordReader> reader_;
  std::string task_;
  SkippedRecords skipped_;
};

// Builds the Question whose prompt is [BOS] input question [GEN].
Question TokenizeRecord(const BabilongRecord& record, const Tokenizer& tokenizer,
                        const SpecialTokens& special_tokens, bool trim_question);

}  // namespace baton
