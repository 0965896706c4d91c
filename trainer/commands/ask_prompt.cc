#include "trainer/commands/ask_prompt.h"

#include <algorithm>
#include <format>
#include <utility>

#include "base/error.h"
#include "base/logging.h"
#include "data/chat/chat_format.h"
#include "data/chat/known_templates.h"
#include "data/chat/whitespace.h"
#include "data/corpus/tokenized_text_file.h"
#include "data/formats/chat_message.h"
#include "data/formats/unicode.h"

namespace baton {
namespace {

// Returns the format of `chat_template` for chats of one user's message, after `system_message`.
// All that precedes the first answer is then the generation prompt.
std::shared_ptr<const ChatFormat> MakeSingleTurnFormat(
    const ChatTemplate& chat_template, const std::optional<std::string>& system_message,
    const Tokenizer& tokenizer) {
  std::optional<ChatLayout> layout = FindChatLayout(chat_template);
  CHECK(layout) << "the chat format was recognised, but its template has no layout";
  if (system_message) {
    if (layout->system_placement == SystemPlacement::kRejected)
      throw UserError("--system: this {} template accepts no system message", layout->name);
    layout->system_message = system_message;
  }
  if (layout->system_placement == SystemPlacement::kFinalUserTurn)
    layout->system_placement = SystemPlacement::kFirstUserTurn;
  layout->assistant.prefix += std::exchange(layout->generation_prompt_suffix, "");
  const auto chat_format = ChatFormat::Create(*layout, tokenizer);
  if (!chat_format) throw UserError("{}", chat_format.error());
  return std::make_shared<ChatFormat>(*chat_format);
}

}  // namespace

PromptEncoder::PromptEncoder(const ModelSetup& model_setup, bool is_chat,
                             const std::optional<std::string>& system_message)
    : tokenizer_(ConfigureTokenizer(model_setup.tokenizer, model_setup.config.data)),
      special_tokens_(model_setup.GetSpecialTokens()),
      chat_format_(is_chat ? MakeSingleTurnFormat(model_setup.chat_template, system_message,
                                                  model_setup.tokenizer)
                           : nullptr) {}

Sample PromptEncoder::EncodeDocument(const std::string& path) const {
  const TextFileOptions options = chat_format_ ? TextFileOptions{.chat_format = chat_format_}
                                               : TextFileOptions{.bos = special_tokens_.bos};
  Sample document = TokenizeTextFile(path, tokenizer_, options).sample;
  if (document.size() == 0)
    throw UserError("{} is empty", path == kStandardInputPath ? "standard input" : path);
  document.set_label_count(0);
  return document;
}

std::vector<int32_t> PromptEncoder::EncodeQuestion(std::string_view question,
                                                   bool follows_document) const {
  if (!chat_format_) return special_tokens_.EncodeQuestion(question, tokenizer_);
  if (follows_document) return chat_format_->EncodePromptEnd(question, tokenizer_);
  const std::vector<ChatMessage> messages = {{"user", std::string(Strip(question))},
                                             {"assistant", "A"}};
  const auto chat = chat_format_->EncodeChat(messages, tokenizer_);
  if (!chat) throw UserError("the question is not a valid chat: {}", chat.error());
  return {chat->ids.begin(), chat->ids.begin() + chat->label_ranges.front().begin};
}

Sample PromptEncoder::PrependQuestion(const Sample& document, std::string_view question) const {
  const std::vector<int32_t> question_tokens =
      special_tokens_.PrependBos(tokenizer_.Encode(question));
  // The first tokens are encoded again, because a space now precedes them.
  std::vector<int32_t> head(std::min<int64_t>(document.size(), std::ssize(question_tokens) + 8));
  document.Read(0, head);
  const int64_t bos_count = special_tokens_.bos ? 1 : 0;
  if (std::ranges::mismatch(question_tokens, head).in1 == question_tokens.end()) return document;
  if (!tokenizer_.is_decodable()) return document.ReplacePrefix(bos_count, question_tokens);
  const auto decode_head = [&] { return tokenizer_.Decode(std::span(head).subspan(bos_count)); };
  while (!IsUtf8(decode_head())) head.pop_back();
  return document.ReplacePrefix(
      std::ssize(head),
      special_tokens_.PrependBos(tokenizer_.Encode(std::format("{} {}", question, decode_head()))));
}

}  // namespace baton
