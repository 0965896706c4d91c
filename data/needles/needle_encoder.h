// Draws and tokenizes the questions of one needle task.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/needles/needle_context.h"
#include "data/scoring/question.h"

namespace baton {

// A tokenized problem, which can be hidden in a haystack of any length.
struct NeedleItem {
  // The input tokens after the context. The last label is not an input.
  int64_t CountTailTokens() const {
    return std::ssize(question_tokens) + std::ssize(question.target_tokens) - 1;
  }

  NeedleList needles;
  NeedleFacts facts;
  std::vector<int32_t> question_tokens;
  Question question;  // Without its prompt.
};

class NeedleEncoder {
 public:
  // `noise` is required only if the task's haystack is HaystackKind::kNoise.
  NeedleEncoder(std::string task, const DataOptions& options, Tokenizer tokenizer,
                SpecialTokens special_tokens, std::shared_ptr<const Corpus> noise);

  // Draws an item for contexts of at most `max_length` tokens.
  NeedleItem DrawItem(ValueSplit split, int64_t max_length, Rng& rng) const;
  // Returns the question after exactly `context_length` tokens, which must hold item.facts. See
  // BuildNeedleContext() for `depth`.
  Question BuildQuestion(NeedleItem item, int64_t context_length, std::optional<double> depth,
                         Rng& rng) const;

 private:
  std::string task_;
  DataOptions options_;
  Tokenizer tokenizer_;
  SpecialTokens special_tokens_;
  HaystackKind haystack_kind_;
  std::shared_ptr<const Haystack> haystack_;  // Null for kNeedles, as each sample has its own.
};

}  // namespace baton
