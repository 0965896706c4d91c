#include "data/chat/chat_renderer.h"

#include <algorithm>
#include <format>
#include <optional>

#include "data/chat/whitespace.h"

namespace baton {
namespace {

constexpr std::string_view kThinkStart = "<think>", kThinkEnd = "</think>";

std::optional<std::string> FindChatDefect(const ChatLayout& layout,
                                          std::span<const ChatMessage> messages) {
  const bool has_system = !messages.empty() && messages[0].role == "system";
  if (has_system && layout.system_placement == SystemPlacement::kRejected)
    return std::format("this {} template accepts no system message", layout.name);
  for (size_t index = 0; index < messages.size(); ++index) {
    const auto& [role, content] = messages[index];
    if (role != "system" && role != "user" && role != "assistant")
      return "it has a role other than system, user and assistant";
    if (layout.rejects_empty_content && content.empty()) return "it has an empty message";
    const char* expected_role = (index % 2 == 1) == has_system ? "user" : "assistant";
    if (layout.requires_alternation && role != expected_role && (!has_system || index > 0)) {
      return std::format("this {} template needs user and assistant to alternate, user first",
                         layout.name);
    }
  }
  return std::nullopt;
}

std::string_view RemoveLeadingNewlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

// Returns what follows the last `separator`, or all of `text`, without leading newlines.
std::string_view GetTextAfterLast(std::string_view text, std::string_view separator) {
  const size_t offset = text.rfind(separator);
  if (offset != std::string_view::npos) text.remove_prefix(offset + separator.size());
  return RemoveLeadingNewlines(text);
}

// Returns the index of the last message that Qwen3 treats as the user's question.
size_t FindLastQueryIndex(std::span<const ChatMessage> messages) {
  const auto queries = std::ranges::find_last_if(messages, [](const ChatMessage& message) {
    return message.role == "user" && !(message.content.starts_with("<tool_response>") &&
                                       message.content.ends_with("</tool_response>"));
  });
  return messages.size() - queries.size();
}

// Appends the pieces of a Qwen3 answer. It loses its reasoning unless `follows_last_query`.
void AppendReasonedAnswer(std::string_view answer, bool follows_last_query, bool is_last,
                          std::vector<ChatPiece>& pieces) {
  std::string_view reasoning;
  if (answer.contains(kThinkEnd)) {
    reasoning = answer.substr(0, answer.find(kThinkEnd));
    reasoning = reasoning.substr(0, reasoning.find_last_not_of('\n') + 1);
    reasoning = GetTextAfterLast(reasoning, kThinkStart);
    answer = GetTextAfterLast(answer, kThinkEnd);
  }
  if (follows_last_query && (is_last || !reasoning.empty())) {
    pieces.push_back({std::format("{}\n", kThinkStart)});
    pieces.push_back({.text = std::string(reasoning), .is_content = true});
    pieces.push_back({std::format("\n{}\n\n", kThinkEnd)});
    answer = RemoveLeadingNewlines(answer);
  }
  pieces.push_back({.text = std::string(answer), .is_content = true});
}

ChatPiece MakeContentPiece(const TurnLayout& turn, std::string_view content) {
  return {.text = std::string(turn.strips_content ? Strip(content) : content), .is_content = true};
}

}  // namespace

std::expected<std::vector<ChatPiece>, std::string> RenderChat(const ChatLayout& layout,
                                                              std::span<const ChatMessage> messages,
                                                              bool adds_generation_prompt) {
  if (const auto defect = FindChatDefect(layout, messages)) return std::unexpected(*defect);
  std::optional<ChatPiece> system;
  if (!messages.empty() && messages[0].role == "system") {
    system = MakeContentPiece(layout.system, messages[0].content);
    messages = messages.subspan(1);
  } else if (layout.system_message) {
    system = MakeContentPiece(layout.system, *layout.system_message);
    if (layout.rejects_empty_content && system->text.empty()) system.reset();
  } else if (layout.default_system_prompt &&
             !(layout.rejects_empty_content && layout.default_system_prompt->empty())) {
    system = ChatPiece{*layout.default_system_prompt};
  }

  std::vector<ChatPiece> pieces = {{layout.has_bos ? layout.bos_token : ""}};
  if (system && layout.system_placement == SystemPlacement::kOwnTurn) {
    pieces.push_back({layout.system.prefix});
    if (layout.date) {
      pieces.push_back(
          {std::format("Cutting Knowledge Date: December 2023\nToday Date: {}\n\n", *layout.date)});
    }
    pieces.insert(pieces.end(), {*system, {layout.system.suffix}});
    system.reset();
  }
  const size_t system_index =
      layout.system_placement == SystemPlacement::kFinalUserTurn ? messages.size() - 1 : 0;
  const size_t last_query_index = FindLastQueryIndex(messages);
  for (size_t index = 0; index < messages.size(); ++index) {
    const auto& [role, content] = messages[index];
    if (role != "assistant") {
      const TurnLayout& turn = role == "user" ? layout.user : layout.system;
      pieces.push_back({turn.prefix});
      if (system && index == system_index) pieces.insert(pieces.end(), {*system, {"\n\n"}});
      pieces.insert(pieces.end(), {MakeContentPiece(turn, content), {turn.suffix}});
      continue;
    }
    pieces.push_back({layout.assistant.prefix});
    const size_t first_label_index = pieces.size();
    pieces.push_back({layout.answer_prefix});
    if (layout.has_reasoning) {
      AppendReasonedAnswer(content, index > last_query_index, index + 1 == messages.size(), pieces);
    } else {
      pieces.push_back(MakeContentPiece(layout.assistant, content));
    }
    pieces.push_back({layout.GetEndOfTurn()});
    for (ChatPiece& piece : std::span(pieces).subspan(first_label_index)) piece.is_label = true;
    pieces.push_back({layout.assistant.suffix});
  }
  if (adds_generation_prompt || layout.always_has_generation_prompt)
    pieces.push_back({layout.assistant.prefix + layout.generation_prompt_suffix});
  return pieces;
}

}  // namespace baton
