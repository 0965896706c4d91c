// Generates one answer of `baton ask`, and prints it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "trainer/commands/ask_memory.h"

namespace baton {

struct AnswerOptions {
  DecodingOptions decoding;
  std::optional<int64_t> max_tokens;  // Empty for the format's default.
  bool json = false;
};

// Answers the prompt that consists of `document` and `question_ids`. Writes the answer to standard
// output token by token, or with options.json as one line that also has `question`.
void PrintAnswer(const Evaluator& evaluator, const PrefilledDocument& document,
                 const std::string& question, std::span<const int32_t> question_ids,
                 const AnswerOptions& options);

}  // namespace baton
