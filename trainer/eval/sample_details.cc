#include "trainer/eval/sample_details.h"

#include <algorithm>

#include "base/strings.h"
#include "data/options.h"
#include "trainer/step/workload.h"

namespace baton {
namespace {

// Returns the ASCII letters, in lower case, and digits of the tokens in `range`. Tokenizers differ
// in how they spell white space and the continuation of a word, and some remove case.
std::string ReadAlphanumericText(const Sample& sample, TokenRange range,
                                 const Tokenizer& tokenizer) {
  std::vector<int32_t> ids(range.end - range.begin);
  sample.Read(range.begin, ids);
  std::string text;
  for (const int32_t id : ids) text += tokenizer.GetTokenBytes(id);
  std::erase_if(text, [](char c) { return !IsLetter(c) && !IsDigit(c); });
  return ToLower(text);
}

std::vector<int32_t> EncodeDecoderTarget(const Question& question,
                                         const SpecialTokens& special_tokens,
                                         const Tokenizer& tokenizer) {
  if (!question.target_tokens.empty()) return question.target_tokens;
  if (!question.labels.empty()) return question.labels;
  if (question.fixed_decode_tokens > 0) {  // One token per symbol, and no EOS.
    std::vector<int32_t> ids;
    for (const char symbol : question.target)
      ids.append_range(tokenizer.EncodeContinuation({&symbol, 1}));
    return ids;
  }
  int32_t last_id = 0;
  question.prompt.Read(question.prompt.size() - 1, {&last_id, 1});
  const std::string_view last_bytes = tokenizer.GetTokenBytes(last_id);
  // A plain answer is trimmed before it is scored, and in text a space would precede it.
  const bool needs_space = special_tokens.is_plain() && !question.target.starts_with(' ') &&
                           (last_bytes.empty() || !IsSpace(last_bytes.back()));
  return special_tokens.EncodeAnswer((needs_space ? " " : "") + question.target, tokenizer);
}

}  // namespace

uint64_t HashGeneratedQuestion(const Question& question, const Tokenizer& tokenizer,
                               int64_t token_count, int64_t sample_index, bool is_held_out) {
  constexpr int64_t kMaxHashedTextTokens = 1000;
  const Sample& prompt = question.prompt;
  // Stories are ordered by their token counts, so a story's index depends on the tokenizer.
  const int64_t hashed_index = IsStoryTask(question.task) ? 0 : sample_index;
  uint64_t hash = DeriveSeed(token_count, hashed_index, is_held_out, prompt.label_count());
  hash = HashText(question.target, HashText(Trim(question.text), hash));
  for (const TokenRange range : prompt.fact_ranges())
    hash = HashText(ReadAlphanumericText(prompt, range, tokenizer), hash);
  for (TokenRange range : prompt.label_ranges()) {
    range.end = std::min(range.end, range.begin + kMaxHashedTextTokens);
    hash = HashText(ReadAlphanumericText(prompt, range, tokenizer), hash);
  }
  return hash;
}

SampleResult MakeUnscoredResult(const Question& question, SampleId id, Segmentation segmentation) {
  const Sample& prompt = question.prompt;
  SampleResult result{.entry_index = id.entry_index,
                      .sample_index = id.sample_index,
                      .task = question.task,
                      .question = question.text,
                      .target = question.target,
                      .details = {.content_hash = question.content_hash,
                                  .fields_json = question.fields_json,
                                  .token_count = prompt.size()}};
  if (question.deciding_fact_index < 0) return result;
  const int64_t offset = prompt.fact_ranges()[question.deciding_fact_index].begin;
  result.fact_position = 1.0 * offset / question.context_length;
  result.details.fact_offset = offset;
  // Only the first segment and the last can be short.
  const int64_t first_segment_end = GetSegmentTokenRange(prompt, 0, segmentation).second;
  result.details.fact_segment_index =
      offset < first_segment_end ? 0
                                 : 1 + (offset - first_segment_end) / segmentation.segment_length;
  return result;
}

std::vector<int32_t> GetTargetTokens(const Question& question, const SpecialTokens& special_tokens,
                                     const Tokenizer& tokenizer) {
  if (!special_tokens.classes.empty())
    return special_tokens.EncodeAnswer(question.target, tokenizer);
  std::vector<int32_t> ids = EncodeDecoderTarget(question, special_tokens, tokenizer);
  if (special_tokens.is_plain() && !ids.empty() && special_tokens.IsEos(ids.back())) ids.pop_back();
  return ids;
}

}  // namespace baton
