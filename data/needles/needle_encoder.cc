#include "data/needles/needle_encoder.h"

#include <utility>

#include "data/needles/needle_problems.h"

namespace baton {

NeedleEncoder::NeedleEncoder(std::string task, const DataOptions& options, Tokenizer tokenizer,
                             SpecialTokens special_tokens, std::shared_ptr<const Corpus> noise)
    : task_(std::move(task)),
      options_(options),
      tokenizer_(std::move(tokenizer)),
      special_tokens_(std::move(special_tokens)),
      haystack_kind_(GetHaystackKind(options, task_)) {
  if (haystack_kind_ == HaystackKind::kRepeat) haystack_ = MakeRepeatHaystack(tokenizer_);
  if (haystack_kind_ == HaystackKind::kNoise) haystack_ = MakeCorpusHaystack(std::move(noise));
}

NeedleItem NeedleEncoder::DrawItem(ValueSplit split, int64_t max_length, Rng& rng) const {
  constexpr int64_t kSpareLineCount = 16;  // A haystack has lines past the end of the context.
  const int64_t line_count = haystack_ ? 0 : max_length / kMinNeedleTokens + kSpareLineCount;
  NeedleItem item{.needles = {options_, split, options_.needle_count + line_count, rng.NextBits()}};
  NeedleProblem problem = DrawNeedleProblem(task_, options_, split, item.needles,
                                            /*has_example=*/special_tokens_.is_plain(), rng);
  item.facts.header = special_tokens_.PrependBos(tokenizer_.Encode(
      (options_.question_first ? problem.question + '\n' : "") + problem.instruction));
  for (const std::vector<std::string>& chain : problem.chains) {
    auto& encoded_chain = item.facts.chains.emplace_back();
    for (const std::string& fact : chain) {
      encoded_chain.push_back(tokenizer_.EncodeContinuation(
          haystack_kind_ == HaystackKind::kNoise ? ' ' + fact : fact + '\n'));
    }
  }
  Question& question = item.question;
  question.task = task_;
  question.text = problem.question + problem.answer_prefix;
  item.question_tokens = special_tokens_.EncodeQuestion('\n' + question.text, tokenizer_);
  question.target = JoinStrings(problem.expected_items, " ");
  question.expected_items = std::move(problem.expected_items);
  // After a space, the answer has the same tokens as in its fact.
  question.target_tokens = special_tokens_.EncodeAnswer(' ' + question.target, tokenizer_);
  question.trims_output = true;
  // A pretrained model may add words and punctuation, as in ": VAR QXBMJ, VAR ZOKFW".
  constexpr int64_t kSpareTokenCount = 8;
  question.min_decode_tokens = 2 * std::ssize(question.target_tokens) + kSpareTokenCount;
  return item;
}

Question NeedleEncoder::BuildQuestion(NeedleItem item, int64_t context_length,
                                      std::optional<double> depth, Rng& rng) const {
  HaystackSlice slice{.haystack = haystack_,
                      .token_count = context_length - item.facts.CountTokens()};
  if (haystack_) {
    slice.min_offset = rng.NextIndex(haystack_->size());
  } else {
    slice.haystack = MakeNeedleHaystack(std::move(item.needles), options_.needle_count,
                                        slice.token_count, tokenizer_);
  }
  NeedleContext context = BuildNeedleContext(item.facts, slice, options_.fact_range, depth, rng);
  Question question = std::move(item.question);
  question.prompt = std::move(context.sample);
  question.prompt.Append(item.question_tokens);
  question.context_length = context_length;
  question.deciding_fact_index = context.deciding_fact_index;
  return question;
}

}  // namespace baton
