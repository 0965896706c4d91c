// Special token ids, and the encoding of a question and its answer. There are three formats:
//
//   marked:      [BOS] context question GEN answer EOS
//   plain:       [BOS] context question answer, up to the end of the line; for pretrained models
//                that were never trained with GEN
//   classifier:  context question, followed by the answer's class index as the only label
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/tokenizer/tokenizer.h"

namespace baton {

class ChatFormat;

struct SpecialTokens {
  std::optional<int32_t> gen;  // Starts the answer. Set only in the marked format.
  // Appended to training answers. -1 for a classifier, and for a plain model without an EOS.
  int32_t eos = -1;
  std::vector<std::string> classes;  // The class names of a classifier; otherwise empty.
  // Starts every sequence of a pretrained decoder whose tokenizer adds one.
  std::optional<int32_t> bos;
  std::vector<int32_t> other_eos;      // Further tokens that end an answer.
  bool accepts_class_indices = false;  // An answer may be a class's index instead of its name.
  // Encodes chats (data/chat/chat_format.h). If it is null, `chat_refusal` is the complete message
  // with which to refuse them.
  std::shared_ptr<const ChatFormat> chat_format;
  std::string chat_refusal = "chats need a decoder; give each record a text and a label instead";

  bool is_plain() const { return !gen && classes.empty(); }
  // Returns true if `token` is `eos` or in `other_eos`.
  bool IsEos(int32_t token) const;
  // Returns the index of the class that `answer` denotes, if any.
  std::optional<int32_t> FindClass(std::string_view answer) const;
  // Returns `target` in the form that DecodeAnswer produces: a class index becomes the class name,
  // and other text is unchanged.
  std::string ResolveTarget(std::string_view target) const;
  // Returns true if `output` has a newline after non-whitespace text, which ends a plain answer.
  static bool HasCompleteLine(std::span<const int32_t> output, const Tokenizer& tokenizer);

  // Returns `ids`, preceded by BOS if there is one.
  std::vector<int32_t> PrependBos(std::vector<int32_t> ids) const;
  // Returns the tokens between two documents in one sequence: EOS, then BOS if that differs.
  std::vector<int32_t> GetDocumentSeparator() const;
  // Returns the ids of a complete prompt: BOS if there is one, `text`, and GEN in the marked
  // format.
  std::vector<int32_t> EncodePrompt(std::string_view text, const Tokenizer& tokenizer) const;
  // Returns the ids of `text` as the continuation of a context, and GEN in the marked format.
  std::vector<int32_t> EncodeQuestion(std::string_view text, const Tokenizer& tokenizer) const;
  // Returns the training labels: the ids of `answer` and EOS, or for a classifier the class index.
  // The result is empty if a classifier has no such class.
  std::vector<int32_t> EncodeAnswer(std::string_view answer, const Tokenizer& tokenizer) const;
  // Converts a decoder's generated tokens, without a final EOS, or a classifier's predicted index
  // to text. In the plain format, returns the first non-blank line, trimmed.
  std::string DecodeAnswer(std::span<const int32_t> output, const Tokenizer& tokenizer) const;
};

// Looks up the tokenizer's end-of-text token under its usual names. Special tokens take
// precedence, because in Gemma's vocabulary "</s>" is an HTML tag.
std::optional<int32_t> FindEndOfText(const Tokenizer& tokenizer);

// Returns the ids for the marked format. GEN is kGenToken, or else the first token of the text
// "GEN". EOS is `eos` (the backbone's), or else FindEndOfText(); throws a UserError without either.
SpecialTokens FindSpecialTokens(const Tokenizer& tokenizer,
                                std::optional<int64_t> eos = std::nullopt);

// Returns the ids for the plain format, which has no GEN and does not require an EOS.
SpecialTokens FindPlainSpecialTokens(const Tokenizer& tokenizer, std::optional<int64_t> eos);

// Returns the ids that enclose an encoder's segments: [CLS] and [SEP], or else kGenToken and
// kEosToken, or else RoBERTa's <s> and </s>.
std::pair<int32_t, int32_t> FindClsAndSep(const Tokenizer& tokenizer);

}  // namespace baton
