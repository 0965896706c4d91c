// Turns the last segments of prompts into the texts of their answers.
#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/tokenizer/special_tokens.h"
#include "model/generate.h"

namespace baton {

struct DecodingOptions {
  double temperature = 0;  // Divides the logits. 0 is greedy decoding.
  double top_p = 1;        // See SampleNucleus().
  uint64_t seed = 0;
  // If set, an answer is an assistant's turn in this format, instead of a marked or plain one.
  std::shared_ptr<const ChatFormat> chat_format;
  // If set, receives the answer so far after each token, which may end within a UTF-8 character.
  // Requires a single prompt.
  std::function<void(const std::string&)> on_partial_answer;
  // If not empty, each prompt's expected answer, for Completion::target_log_probability.
  std::vector<TokenIds> targets;
};

struct Completion {
  std::optional<std::string> text;  // Nullopt if the model produced a NaN or infinity.
  bool is_truncated = false;        // Decoding reached max_new_tokens.
  int64_t prompt_token_count = 0;   // In the segment in which decoding began.
  int64_t new_token_count = 0;      // Without a final EOS.
  // The natural logarithm of the probability of DecodingOptions::targets, with teacher forcing. NaN
  // if that has no tokens.
  double target_log_probability = NAN;
};

// Returns the continuation of each of `segments`, of at most `max_new_tokens[i]` tokens; for an
// encoder, the predicted class. `state` is the memory state before `segments`.
std::vector<Completion> DecodeAnswers(const Model& model, const MemoryState& state,
                                      const std::vector<PartialSegment>& segments,
                                      std::span<const int64_t> max_new_tokens,
                                      const Tokenizer& tokenizer,
                                      const SpecialTokens& special_tokens,
                                      const DecodingOptions& options);

}  // namespace baton
