// The rules for conversations that the JSON and Parquet readers share.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/record.h"

namespace baton {

enum class MessageKey { kRole, kContent, kToolCalls, kOther };

// Accepts ShareGPT's "from" and "value", and any letter case.
MessageKey ParseMessageKey(std::string_view key);

// A message as a file has it.
struct RawMessage {
  // Appends a part of a content list. `text` is empty if the part has none.
  void AppendPart(std::optional<std::string_view> text);
  // These two set the flags below. `value` is JSON, or a string within the tool calls.
  void CheckPartType(std::string_view type);
  void CheckToolCalls(std::string_view value);

  std::optional<std::string> role;
  std::optional<std::string> content;
  bool has_other_content = false;  // Such as an image.
  bool has_tool_calls = false;
};

// Rejects what would lose content: tool calls, and parts that are not text.
Conversation MakeConversation(std::vector<RawMessage> messages);

}  // namespace baton
