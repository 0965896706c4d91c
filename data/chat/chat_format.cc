#include "data/chat/chat_format.h"

#include <algorithm>
#include <format>

#include "base/digest.h"
#include "data/chat/known_templates.h"
#include "data/chat/piece_encoder.h"
#include "data/chat/whitespace.h"

namespace baton {
namespace {

// Increase this with any change to the ids or labels that the same layout gives.
constexpr int kChatEncodingVersion = 1;

std::unexpected<std::string> MakeChatRefusal(std::string_view cause,
                                             bool suggests_template = true) {
  return std::unexpected(std::format(
      "{}. Give each record a prompt and a completion instead of messages, as in "
      R"({{"prompt": "User: Hi\nAssistant:", "completion": " Hello"}}{})",
      cause,
      suggests_template ? ", or set data.chat_template to chatml, or to a model directory whose "
                          "template is ChatML, Llama 3, Gemma or Mistral"
                        : ""));
}

// Returns the pieces of chats that have all the text of `layout`, and every kind of whitespace
// next to its control tokens.
std::vector<ChatPiece> RenderProbeChats(ChatLayout layout) {
  layout.system_message.reset();  // It must not add control tokens.
  const std::vector<ChatMessage> messages = {
      {"system", "S"}, {"user", " a "}, {"assistant", "b\n"}, {"user", "c"}, {"assistant", " d "}};
  std::vector<ChatPiece> pieces;
  for (const std::span<const ChatMessage> chat :
       {std::span(messages), std::span(messages).first(2), std::span(messages).subspan(1)}) {
    pieces.append_range(RenderChat(layout, chat, /*adds_generation_prompt=*/true)
                            .value_or(std::vector<ChatPiece>()));
  }
  return pieces;
}

// Returns the prompt for one message of the user, and the index of its content.
std::pair<std::vector<ChatPiece>, size_t> RenderUserPrompt(const ChatLayout& layout,
                                                           const std::string& content) {
  const ChatMessage message{"user", content};
  std::vector<ChatPiece> pieces =
      RenderChat(layout, {&message, 1}, /*adds_generation_prompt=*/true).value();
  const size_t index =
      std::ranges::find_last_if(pieces, &ChatPiece::is_content).begin() - pieces.begin();
  return {std::move(pieces), index};
}

}  // namespace

struct ChatFormat::Tables {
  ChatLayout layout;
  ControlTokens control_tokens;
  std::vector<int32_t> stop_tokens;
  std::string digest;
};

std::expected<ChatFormat, std::string> ChatFormat::Recognize(const ChatTemplate& chat_template,
                                                             const Tokenizer& tokenizer) {
  if (!chat_template.error.empty())
    return MakeChatRefusal("the model's chat template is unreadable: " + chat_template.error);
  if (chat_template.text.empty()) return MakeChatRefusal("the model has no chat template");
  const std::optional<ChatLayout> layout = FindChatLayout(chat_template);
  if (!layout) return MakeChatRefusal("Baton doesn't recognise the model's chat template");
  return Create(*layout, tokenizer);
}

std::expected<ChatFormat, std::string> ChatFormat::Create(const ChatLayout& layout,
                                                          const Tokenizer& tokenizer) {
  const Tokenizer parser = tokenizer.WithSpecialTokenParsing();
  const std::string& end_of_turn = layout.GetEndOfTurn();
  const std::optional<int32_t> end_id = tokenizer.FindToken(end_of_turn);
  if (!end_id || end_of_turn.empty() || tokenizer.GetTokenBytes(*end_id) != end_of_turn) {
    return MakeChatRefusal(
        std::format("the tokenizer lacks {}, which ends a turn in {}",
                    end_of_turn.empty() ? "an eos_token" : end_of_turn, layout.name),
        /*suggests_template=*/layout.name != "ChatML");
  }
  Tables tables{.layout = layout, .control_tokens = {{*end_id}}, .stop_tokens = {*end_id}};
  if (const auto eos = tokenizer.FindToken(layout.eos_token); eos && eos != end_id)
    tables.stop_tokens.push_back(*eos);

  const std::vector<ChatPiece> probe = RenderProbeChats(layout);
  std::string probe_text;
  for (const ChatPiece& piece : probe) probe_text += piece.text;
  const std::vector<int32_t> expected_ids = parser.Encode(probe_text);
  for (const int32_t id : expected_ids) {
    if (tokenizer.IsSpecial(id) && !std::ranges::contains(tables.control_tokens.ids, id))
      tables.control_tokens.ids.push_back(id);
  }
  // The probe shows each text of the layout, but not the flags for chats that it doesn't have.
  tables.digest = Digest()
                      .Update(std::format("{} {} {} {} {}", kChatEncodingVersion,
                                          layout.requires_alternation, layout.rejects_empty_content,
                                          layout.always_has_generation_prompt, probe_text))
                      .Update(layout.system_message ? "\nsystem " + *layout.system_message : "")
                      .FinalizeHex();
  for (const bool has_prefix_space : {false, true}) {
    tables.control_tokens.is_followed_by_prefix_space = has_prefix_space;
    PieceEncoder encoder(tables.control_tokens, tokenizer);
    encoder.Append(probe);
    if (encoder.Finish().ids == expected_ids)
      return ChatFormat(std::make_shared<Tables>(std::move(tables)));
  }
  return MakeChatRefusal(std::format(
      "the tokenizer joins the control tokens of {} with the adjacent text, which isn't supported",
      layout.name));
}

std::expected<EncodedChat, std::string> ChatFormat::EncodeChat(
    std::span<const ChatMessage> messages, const Tokenizer& tokenizer) const {
  const auto pieces = RenderChat(tables_->layout, messages, /*adds_generation_prompt=*/false);
  if (!pieces) return std::unexpected(pieces.error());
  PieceEncoder encoder(tables_->control_tokens, tokenizer);
  encoder.Append(*pieces);
  EncodedChat chat = encoder.Finish();
  if (chat.label_ranges.empty()) return std::unexpected("it has no assistant's turn");
  if (chat.label_ranges[0].begin == 0) return std::unexpected("nothing precedes its first answer");
  return chat;
}

void ChatFormat::EncodePromptStart(const std::function<std::string()>& read,
                                   const Tokenizer& tokenizer,
                                   const Tokenizer::TokenSink& sink) const {
  const auto read_stripped = MakeStrippingReader(read);
  const std::string first_block = read_stripped();
  if (first_block.empty()) return;
  const auto [pieces, content_index] = RenderUserPrompt(tables_->layout, "?");
  PieceEncoder encoder(tables_->control_tokens, tokenizer);
  encoder.Append(std::span(pieces).first(content_index));
  sink(encoder.ids());

  // The tokens of "\n\n" can depend on whether text follows. A letter stands in for the question,
  // and its token, which is the last, is withheld.
  std::string start = encoder.pending_text() + first_block, ending = "\n\nA";
  std::vector<int32_t> withheld;
  tokenizer.EncodeStream(
      [&] {
        std::string block =
            start.empty() && !ending.empty() ? read_stripped() : std::exchange(start, "");
        return block.empty() ? std::exchange(ending, "") : block;
      },
      [&](std::span<const int32_t> ids) {
        if (ids.empty()) return;
        sink(withheld);
        sink(ids.first(ids.size() - 1));
        withheld = {ids.back()};
      },
      encoder.is_continuation());
}

std::vector<int32_t> ChatFormat::EncodePromptEnd(std::string_view question,
                                                 const Tokenizer& tokenizer) const {
  auto [pieces, content_index] = RenderUserPrompt(tables_->layout, "?");
  pieces[content_index].text = Strip(question);
  PieceEncoder encoder(tables_->control_tokens, tokenizer, /*is_continuation=*/true);
  encoder.Append(std::span(pieces).subspan(content_index));
  return encoder.Finish().ids;
}

std::string ChatFormat::DecodeAnswer(std::span<const int32_t> output,
                                     const Tokenizer& tokenizer) const {
  if (!output.empty() && std::ranges::contains(stop_tokens(), output.back()))
    output = output.first(output.size() - 1);
  return std::string(Strip(tokenizer.DecodeContinuation(output)));
}

const std::vector<int32_t>& ChatFormat::stop_tokens() const { return tables_->stop_tokens; }

std::string_view ChatFormat::name() const { return tables_->layout.name; }

const std::string& ChatFormat::digest() const { return tables_->digest; }

}  // namespace baton
