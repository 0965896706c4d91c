// Encodes a chat's pieces to the ids that a tokenizer gives for their concatenation, except that
// only the template's pieces are searched for control tokens. The text between two control tokens
// is encoded as a whole, so a merge can join a header's newline with the content.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/chat/chat_format.h"
#include "data/chat/chat_renderer.h"

namespace baton {

struct ControlTokens {
  std::vector<int32_t> ids;  // The control tokens that the template's text has.
  // The tokenizer treats the text after a control token like the start of a text.
  bool is_followed_by_prefix_space = false;
};

class PieceEncoder {
 public:
  // Both references must outlive the encoder. `is_continuation` applies to the first text.
  PieceEncoder(const ControlTokens& control_tokens, const Tokenizer& tokenizer,
               bool is_continuation = false)
      : control_tokens_(control_tokens), tokenizer_(tokenizer), is_continuation_(is_continuation) {}

  void Append(std::span<const ChatPiece> pieces);
  // Encodes the pending text, and returns the result. The encoder cannot be used afterwards.
  EncodedChat Finish();

  // For a caller that encodes the rest as a stream: the ids up to the last control token, the text
  // after it, and whether that is encoded as a continuation.
  const std::vector<int32_t>& ids() const { return chat_.ids; }
  const std::string& pending_text() const { return pending_text_; }
  bool is_continuation() const { return is_continuation_; }

 private:
  void AppendTemplateText(std::string_view text);
  void EncodePendingText();

  const ControlTokens& control_tokens_;
  const Tokenizer& tokenizer_;
  bool is_continuation_;
  bool is_in_labels_ = false;
  EncodedChat chat_;
  std::string pending_text_;
  std::optional<size_t> label_offset_;  // Where in pending_text_ a label range starts.
};

}  // namespace baton
