#include "data/babi/story_items.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/strings.h"
#include "data/stratified_index.h"

namespace baton {

StoryItemSet::StoryItemSet(std::span<const Story> stories, const Tokenizer& tokenizer,
                           const SpecialTokens& special_tokens, const DataOptions& options,
                           const std::function<int64_t(const StoryItem&)>& get_required_tokens)
    : bos_(special_tokens.bos) {
  // An interner returns the phrase index of a text, and tokenizes each distinct text only once.
  const auto make_interner = [this](auto encode) {
    return [this, encode, phrase_indices = std::unordered_map<std::string, int32_t>()](
               const std::string& text) mutable {
      const auto [entry, is_new] = phrase_indices.try_emplace(text, phrases_.size());
      if (is_new) phrases_.push_back({text, encode(text)});
      return entry->second;
    };
  };
  auto intern_opening = make_interner([&](const auto& text) { return tokenizer.Encode(text); });
  auto intern_statement =
      make_interner([&](const auto& text) { return tokenizer.EncodeContinuation(text); });
  auto intern_question = make_interner(
      [&](const auto& text) { return special_tokens.EncodeQuestion(text, tokenizer); });
  auto intern_answer =
      make_interner([&](const auto& text) { return special_tokens.EncodeAnswer(text, tokenizer); });
  const auto count_tokens = [&](int32_t phrase_index) {
    return std::ssize(phrases_[phrase_index].ids);
  };
  for (const Story& story : stories) {
    // The items of a story share one growing prefix of statement_phrases_.
    StoryItem item{.first_statement_index = std::ssize(statement_phrases_),
                   .opening_phrase = intern_opening(story.statements.front())};
    for (const Story::Query& query : story.queries) {
      for (; item.statement_count < query.statement_count; ++item.statement_count) {
        statement_phrases_.push_back(
            intern_statement(' ' + story.statements[item.statement_count]));
        item.story_token_count += count_tokens(statement_phrases_.back());
        if (item.statement_count == 0) {
          item.story_token_count =
              std::max(item.story_token_count, count_tokens(item.opening_phrase));
        }
      }
      const std::string question_text(options.trim_question ? Trim(query.question)
                                                            : query.question);
      item.question_phrase = intern_question(question_text);
      item.deciding_fact_index = query.deciding_fact_index;
      item.answer_phrase = intern_answer(query.answer);
      item.tail_token_count =
          count_tokens(item.question_phrase) + count_tokens(item.answer_phrase) - 1;
      StoryItem& added = items_.emplace_back(item);
      if (bos_) ++added.story_token_count;
      if (options.question_first) {
        added.leading_question_phrase = intern_opening(question_text);
        added.story_token_count += count_tokens(added.leading_question_phrase);
      }
      added.required_tokens = get_required_tokens(added);
    }
  }
  std::ranges::stable_sort(items_, {}, &StoryItem::required_tokens);
  if (options.separators != SeparatorStyle::kVaried) return;
  context_endings_ = {tokenizer.EncodeContinuation("\n"), tokenizer.EncodeContinuation(" ")};
  for (const int32_t phrase_index :
       std::set(statement_phrases_.begin(), statement_phrases_.end())) {
    const std::string text = phrases_[phrase_index].text.substr(1);
    phrases_[phrase_index].ids_after_line_breaks = {tokenizer.EncodeContinuation("\n" + text),
                                                    tokenizer.EncodeContinuation("\n\n" + text)};
  }
}

int64_t StoryItemSet::CountFitting(int64_t token_budget) const {
  return std::ranges::upper_bound(items_, token_budget, {}, &StoryItem::required_tokens) -
         items_.begin();
}

const StoryItem& StoryItemSet::GetStratifiedItem(int64_t token_budget, int64_t index) const {
  return items_[GetStratifiedIndex(CountFitting(token_budget), index)];
}

}  // namespace baton
