// One turn of a conversation.
#pragma once

#include <string>

namespace baton {

struct ChatMessage {
  // In lower case: "system", "user", "assistant", or another role that a file has, such as "tool".
  std::string role;
  std::string content;

  bool operator==(const ChatMessage&) const = default;
};

}  // namespace baton
