// An evaluation question, and the metrics of its answer.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/sample.h"
#include "data/tokenizer/special_tokens.h"
#include "data/tokenizer/tokenizer.h"

namespace baton {

class FileShards;

// The width in characters of each of the six fields of the task `quadratic`: the equation, four
// solution steps and the roots. Only the last field counts for exact match.
inline constexpr int64_t kEquationFieldWidth = 30;

// Locates a record of data.records, for ReadRecordDetails().
struct RecordReference {
  std::shared_ptr<const FileShards> shards;  // Null if the question is not such a record.
  int64_t item_index = 0;
};

// If `prompt` has labels, this is a language-modeling sample or a chat, which has a loss but no
// exact match.
struct Question {
  Sample prompt;       // The tokens of the context and the question.
  std::string task;    // Empty if the task of a file's record is unknown.
  std::string text;    // The question's text.
  std::string target;  // The expected answer.

  int64_t context_length = 0;  // In tokens.
  // The index in prompt.fact_ranges() of the last fact that the answer depends on, or -1.
  int64_t deciding_fact_index = -1;

  std::vector<int32_t> labels;      // The target's tokens, if its loss is evaluated too.
  int64_t min_decode_tokens = 0;    // A lower bound on GetDecodeLimit().
  int64_t fixed_decode_tokens = 0;  // If positive, exactly this many tokens are decoded.
  bool trims_output = false;        // Trim the output before scoring, because `target` was trimmed.

  // If not empty, the answer gets RULER's recall: the fraction of these that the output contains.
  std::vector<std::string> expected_items;
  // The answer gets token F1 and ROUGE-L. In a chat, the answer is the last range of labels.
  bool is_free_form = false;
  // The answer's tokens as in training, if they are neither `labels` nor EncodeAnswer(target).
  std::vector<int32_t> target_tokens;
  // A JSON object of named values for --per-sample and --group-by, such as {"hops":4}, or empty.
  std::string fields_json;
  // A hash of the text of a record or of a file's row, for its id. 0 for a generated question.
  uint64_t content_hash = 0;
  RecordReference record;
};

// Returns the maximum number of tokens to decode. `max_answer` is eval.max_answer, empty for auto.
inline int64_t GetDecodeLimit(const Question& question, std::optional<int64_t> max_answer) {
  constexpr int64_t kAutoMaxAnswer = 20;
  if (question.fixed_decode_tokens > 0) return question.fixed_decode_tokens;
  // An answer that is cut at the target's length would lose no precision by running on.
  const int64_t target_factor = question.is_free_form && !max_answer ? 2 : 1;
  return std::max(target_factor * question.min_decode_tokens, max_answer.value_or(kAutoMaxAnswer));
}
inline bool HasLoss(const Question& question) {
  return question.prompt.label_count() > 0 || !question.labels.empty();
}
// Returns question.prompt with question.labels appended as labels, for computing the loss.
Sample MakeLabeledSample(const Question& question);
// Returns the length in bytes of the text of the sample's labels, for bits per byte. EOS and other
// special tokens count as 0, and so does the prefix space after a document separator. An initial
// BOS is such a separator only if `starts_document`, since a window of a corpus also starts with
// one.
int64_t CountLabelBytes(const Sample& sample, const Tokenizer& tokenizer,
                        const SpecialTokens& special_tokens, bool starts_document = false);

struct AnswerScore {
  bool is_exact_match = false;       // The output equals the target.
  bool is_babilong_match = false;    // The output mentions the target's labels and no others.
  int64_t correct_symbol_count = 0;  // Out of Question::fixed_decode_tokens.
  // The target is not among the task's labels, so is_babilong_match cannot be true.
  bool has_unknown_target = false;
  double token_f1 = NAN, rouge_l = NAN;  // From 0 to 1. NaN unless Question::is_free_form.
  double recall = NAN;                   // From 0 to 1. NaN without Question::expected_items.
};

// Scores `output`, the decoded text before EOS, against question.target.
AnswerScore ScoreAnswer(const Question& question, std::string_view output);

// Converts `target` to bAbI's spelling: "Garden." to "garden", "fred" to "Fred". Returns it
// unchanged if `task` is empty or `target` does not consist of the task's labels.
std::string CanonicalizeTarget(std::string_view task, std::string_view target);

// Returns a note on how many test questions of `task` also occur in bAbI's training file, or an
// empty string for most tasks. The counts are constants, because released BABILong files do not
// include the training stories.
std::string DescribeBabilongOverlap(std::string_view task);

}  // namespace baton
