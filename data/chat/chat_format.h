// Encodes chats to the ids of transformers' apply_chat_template. In ChatML, with the labels marked:
//
//   <|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n
//                                                          ^^^^^^^^^^^^^^^
// The `tokenizer` of each method is the model's, after ConfigureTokenizer(): it decides whether the
// name of a special token within a message is text. The template's own control tokens never are.
// The ids include BOS where the template has it, so callers add none.
#pragma once

#include <cstdint>
#include <expected>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/chat/chat_template.h"
#include "data/sample.h"
#include "data/tokenizer/tokenizer.h"

namespace baton {

struct ChatLayout;
struct ChatMessage;

struct EncodedChat {
  // May continue after the last label, as with ChatML's final newline.
  std::vector<int32_t> ids;
  // For each assistant's turn in order, its content and its end-of-turn token. Never empty. The
  // ids before a range are the prompt that the turn answers.
  std::vector<TokenRange> label_ranges;
};

// Cheap to copy. All methods are thread-safe.
class ChatFormat {
 public:
  // Returns the format of `chat_template`, or the complete message with which to refuse chats.
  // Never throws a UserError.
  static std::expected<ChatFormat, std::string> Recognize(const ChatTemplate& chat_template,
                                                          const Tokenizer& tokenizer);
  // Like Recognize, for a layout that is already known.
  static std::expected<ChatFormat, std::string> Create(const ChatLayout& layout,
                                                       const Tokenizer& tokenizer);

  // Returns the ids and labels of a chat, or why it is unusable, such as "it has no assistant's
  // turn". The reason quotes no content, so it can serve as the key under which skips are counted.
  std::expected<EncodedChat, std::string> EncodeChat(std::span<const ChatMessage> messages,
                                                     const Tokenizer& tokenizer) const;

  // For `baton ask`: a prompt whose only message is the user's, with the content
  //
  //   strip(document) + "\n\n" + strip(question)
  //
  // EncodePromptStart passes the ids up to the question to `sink`, in bounded memory. The document
  // is the concatenation of the UTF-8 blocks that `read` returns, up to the first empty one. For a
  // blank document it passes nothing. TextFileOptions::chat_format applies it to a file.
  void EncodePromptStart(const std::function<std::string()>& read, const Tokenizer& tokenizer,
                         const Tokenizer::TokenSink& sink) const;
  // Returns the remaining ids: the question, the end of the turn and the generation prompt.
  std::vector<int32_t> EncodePromptEnd(std::string_view question, const Tokenizer& tokenizer) const;

  // Converts generated ids, with or without the final end-of-turn token, to a message's content.
  std::string DecodeAnswer(std::span<const int32_t> output, const Tokenizer& tokenizer) const;

  // The tokens that end an answer. The first is the end-of-turn token that training appends.
  const std::vector<int32_t>& stop_tokens() const;
  // For messages, such as "ChatML" or "Llama 3".
  std::string_view name() const;
  // Identifies the encoding, apart from the tokenizer, in the token cache and in saved memories.
  const std::string& digest() const;

 private:
  struct Tables;
  explicit ChatFormat(std::shared_ptr<const Tables> tables) : tables_(std::move(tables)) {}

  std::shared_ptr<const Tables> tables_;
};

}  // namespace baton
