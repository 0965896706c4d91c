// The questions of one story task, tokenized and sorted by the number of tokens that they require.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/babi/story.h"
#include "data/options.h"
#include "data/tokenizer/special_tokens.h"

namespace baton {

// One question with all preceding statements of its story. Each *_phrase member is an index for
// StoryItemSet::phrase().
struct StoryItem {
  int64_t first_statement_index = 0;  // See StoryItemSet::GetStatementPhrases().
  int64_t statement_count = 0;
  int32_t opening_phrase = 0;   // The first statement without a leading space.
  int32_t question_phrase = 0;  // Includes GEN.
  int32_t answer_phrase = 0;    // The labels.
  // The minimum context length. Includes BOS, and the longer form of the first statement.
  int64_t story_token_count = 0;
  int64_t tail_token_count = 0;  // Input tokens after the context: question and answer, minus one.
  int64_t required_tokens = 0;   // The smallest token budget that the item fits.
  // With DataOptions::question_first, the question without GEN; otherwise -1.
  int32_t leading_question_phrase = -1;
  int64_t deciding_fact_index = -1;  // As in Story::Query.
};

class StoryItemSet {
 public:
  struct Phrase {
    std::string text;
    std::vector<int32_t> ids;
    // With varied separators, a statement's ids after one and after two line breaks.
    std::array<std::vector<int32_t>, 2> ids_after_line_breaks;
  };

  // `get_required_tokens` computes StoryItem::required_tokens.
  StoryItemSet(std::span<const Story> stories, const Tokenizer& tokenizer,
               const SpecialTokens& special_tokens, const DataOptions& options,
               const std::function<int64_t(const StoryItem&)>& get_required_tokens);

  int64_t size() const { return std::ssize(items_); }
  const StoryItem& operator[](int64_t index) const { return items_[index]; }
  // Returns the number of items with required_tokens <= `token_budget`, which are the first ones.
  int64_t CountFitting(int64_t token_budget) const;
  // Returns item `index` of those that fit, in the order of GetStratifiedIndex: none repeats until
  // all have been used, and every prefix covers the lengths evenly.
  const StoryItem& GetStratifiedItem(int64_t token_budget, int64_t index) const;

  const Phrase& phrase(int32_t phrase_index) const { return phrases_[phrase_index]; }
  // Returns the phrase indices of the item's statements, each of which has a leading space.
  std::span<const int32_t> GetStatementPhrases(const StoryItem& item) const {
    return std::span(statement_phrases_).subspan(item.first_statement_index, item.statement_count);
  }
  std::optional<int32_t> bos() const { return bos_; }
  // The ids of "\n" and of " ", which can end a context. Empty unless separators are varied.
  const std::vector<std::vector<int32_t>>& context_endings() const { return context_endings_; }

 private:
  std::optional<int32_t> bos_;
  std::vector<std::vector<int32_t>> context_endings_;
  std::vector<Phrase> phrases_;  // Deduplicated: all stories share a few hundred sentences.
  std::vector<int32_t> statement_phrases_;
  std::vector<StoryItem> items_;
};

}  // namespace baton
