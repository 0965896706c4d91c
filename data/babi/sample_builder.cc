#include "data/babi/sample_builder.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>
#include <vector>

#include "base/logging.h"

namespace baton {
namespace {

// Returns a random fragment of a random statement, at most half of it, so that it states no fact.
std::span<const int32_t> DrawDecoy(const StoryItemSet& items, Rng& rng) {
  const std::span<const int32_t> statements =
      items.GetStatementPhrases(items[rng.NextIndex(items.size())]);
  const std::vector<int32_t>& ids =
      items.phrase(statements[rng.NextIndex(std::ssize(statements))]).ids;
  const int64_t count = rng.NextInt(1, std::max<int64_t>(std::ssize(ids) / 2, 1));
  return std::span(ids).subspan(rng.NextInt(0, std::ssize(ids) - count), count);
}

// Appends the corpus tokens [begin, end), with some replaced by decoys. Corpus tokens remain on
// both sides of each decoy, so that two decoys cannot form a statement.
void AppendNoise(Sample& sample, int64_t begin, int64_t end, double decoy_probability,
                 const StoryItemSet& items, Rng& rng) {
  for (int64_t offset = begin + 1; decoy_probability > 0 && offset < end; ++offset) {
    if (rng.NextDouble() >= decoy_probability) continue;
    const std::span<const int32_t> decoy = DrawDecoy(items, rng);
    if (offset + std::ssize(decoy) >= end) continue;
    sample.AppendSourceRange(begin, offset - begin);
    sample.Append(decoy);
    begin = offset += std::ssize(decoy);
  }
  sample.AppendSourceRange(begin, end - begin);
}

struct SeparatedStatements {
  std::vector<std::span<const int32_t>> statements;  // Each with its leading whitespace.
  std::span<const int32_t> ending;  // The whitespace between the context and the question.
};

// Chooses the whitespace before each statement. With `varies_separators`, a quarter of the samples
// use a line break (kLines), a quarter draw each separator (kMixed), and half use a space. The
// extra tokens are subtracted from `noise_token_count`; a separator that does not fit stays a
// space.
SeparatedStatements DrawSeparators(const StoryItemSet& items, const StoryItem& item,
                                   bool varies_separators, int64_t& noise_token_count, Rng& rng) {
  enum SeparatorStyle : int64_t { kLines, kMixed, kSpaces, kStyleCount = 4 };
  const int64_t style =
      varies_separators ? std::min<int64_t>(rng.NextIndex(kStyleCount), kSpaces) : kSpaces;
  const auto try_replace = [&](std::span<const int32_t>& ids,
                               std::span<const int32_t> replacement) {
    const int64_t extra_token_count =
        std::max<int64_t>(std::ssize(replacement) - std::ssize(ids), 0);
    if (extra_token_count > noise_token_count) return;
    noise_token_count -= extra_token_count;
    ids = replacement;
  };
  SeparatedStatements result;
  result.statements.reserve(item.statement_count);
  for (const int32_t statement : items.GetStatementPhrases(item)) {
    const StoryItemSet::Phrase& phrase = items.phrase(statement);
    result.statements.emplace_back(phrase.ids);
    const int64_t line_break_count = style == kMixed ? rng.NextIndex(3) : style == kLines ? 1 : 0;
    if (line_break_count > 0)
      try_replace(result.statements.back(), phrase.ids_after_line_breaks[line_break_count - 1]);
  }
  if (style != kSpaces && rng.NextIndex(3) > 0)
    try_replace(result.ending, items.context_endings()[style == kLines ? 0 : rng.NextIndex(2)]);
  return result;
}

}  // namespace

Sample SampleBuilder::BuildPrompt(const StoryItemSet& items, const StoryItem& item,
                                  int64_t context_length, Rng& rng, double decoy_probability,
                                  bool varies_separators) const {
  CHECK(context_length == 0 || context_length >= item.story_token_count)
      << "a story of " << item.story_token_count << " tokens does not fit context_length "
      << context_length;
  int64_t noise_token_count = context_length == 0 ? 0 : context_length - item.story_token_count;
  const SeparatedStatements separated =
      DrawSeparators(items, item, varies_separators, noise_token_count, rng);
  const CorpusWindow window(*corpus_, rng.NextIndex(corpus_->sentence_count()));
  // Gap i is the position before sentence i of the window. The last gap is the end of the noise.
  const auto get_gap_index = [&](double fraction) {
    return window.CountSentencesBefore(std::llround(fraction * noise_token_count));
  };
  const int64_t first_gap = get_gap_index(fact_range_.begin);
  const int64_t last_gap =
      std::max(first_gap, get_gap_index(fact_range_.end) - (fact_range_.end < 1 ? 1 : 0));
  std::vector<int64_t> gaps(item.statement_count);
  for (int64_t& gap : gaps) gap = rng.NextInt(first_gap, last_gap);
  std::ranges::sort(gaps);

  Sample sample(corpus_);
  if (items.bos()) sample.Append(*items.bos());
  const int64_t text_begin = sample.size();
  if (item.leading_question_phrase >= 0)
    sample.Append(items.phrase(item.leading_question_phrase).ids);
  int64_t used_noise_tokens = 0;
  const auto append_noise = [&](int64_t count) {
    const int64_t begin = window.begin() + used_noise_tokens;
    AppendNoise(sample, begin, begin + count, decoy_probability, items, rng);
    used_noise_tokens += count;
  };
  for (const auto& [gap, statement] : std::views::zip(gaps, separated.statements)) {
    append_noise(std::min(window.GetSentenceOffset(gap), noise_token_count) - used_noise_tokens);
    sample.AppendFact(sample.size() == text_begin ? items.phrase(item.opening_phrase).ids
                                                  : statement);
  }
  if (context_length > 0)
    append_noise(context_length - sample.size() - std::ssize(separated.ending));
  sample.Append(separated.ending);
  sample.Append(items.phrase(item.question_phrase).ids);
  return sample;
}

Sample SampleBuilder::BuildTrainingSample(const StoryItemSet& items, const StoryItem& item,
                                          int64_t context_length, Rng& rng,
                                          double decoy_probability) const {
  Sample sample = BuildPrompt(items, item, context_length, rng, decoy_probability,
                              !items.context_endings().empty());
  sample.AppendLabels(items.phrase(item.answer_phrase).ids);
  return sample;
}

Question SampleBuilder::BuildQuestion(std::string_view task, const StoryItemSet& items,
                                      const StoryItem& item, int64_t context_length,
                                      Rng& rng) const {
  Question question{.prompt = BuildPrompt(items, item, context_length, rng),
                    .task = std::string(task),
                    .text = items.phrase(item.question_phrase).text,
                    .target = items.phrase(item.answer_phrase).text,
                    .deciding_fact_index = item.deciding_fact_index,
                    .min_decode_tokens = std::ssize(items.phrase(item.answer_phrase).ids)};
  question.context_length =
      question.prompt.size() - std::ssize(items.phrase(item.question_phrase).ids);
  return question;
}

}  // namespace baton
