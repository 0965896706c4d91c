#include "data/formats/conversation.h"

#include <format>
#include <utility>

#include "base/strings.h"

namespace baton {
namespace {

// Returns an empty string if `message` is usable.
std::string_view FindMessageProblem(const RawMessage& message) {
  if (!message.role || Trim(*message.role).empty()) return R"(has no "role" that is a string)";
  if (message.has_tool_calls) return "has tool calls, which are not supported";
  if (message.has_other_content) return "has content that is not text";
  return message.content ? "" : R"(has no "content" that is text)";
}

}  // namespace

MessageKey ParseMessageKey(std::string_view key) {
  const std::string name = ToLower(key);
  if (name == "role" || name == "from") return MessageKey::kRole;
  if (name == "content" || name == "value") return MessageKey::kContent;
  if (name == "tool_calls" || name == "function_call") return MessageKey::kToolCalls;
  return MessageKey::kOther;
}

void RawMessage::AppendPart(std::optional<std::string_view> text) {
  if (!content) content.emplace();
  if (text) *content += *text;
  has_other_content = has_other_content || !text;
}

void RawMessage::CheckPartType(std::string_view type) {
  // Also "input_text" and "output_text".
  has_other_content = has_other_content || !ToLower(type).ends_with("text");
}

void RawMessage::CheckToolCalls(std::string_view value) {
  has_tool_calls =
      has_tool_calls || !(value.empty() || value == "null" || value == "[]" || value == "{}");
}

Conversation MakeConversation(std::vector<RawMessage> messages) {
  if (messages.empty()) return std::unexpected("its list of messages is empty");
  std::vector<ChatMessage> conversation;
  for (RawMessage& message : messages) {
    if (const std::string_view problem = FindMessageProblem(message); !problem.empty())
      return std::unexpected(std::format("its message {} {}", conversation.size() + 1, problem));
    std::string role = ToLower(Trim(message.role.value_or("")));
    if (role == "human") role = "user";
    if (role == "gpt") role = "assistant";
    conversation.push_back({std::move(role), std::move(message.content).value_or("")});
  }
  return conversation;
}

}  // namespace baton
