// Produces the text of a chat in pieces, which tell the template's text from the messages'.
#pragma once

#include <expected>
#include <span>
#include <string>
#include <vector>

#include "data/chat/chat_layout.h"
#include "data/formats/chat_message.h"

namespace baton {

struct ChatPiece {
  std::string text;
  bool is_content = false;  // From a message.
  bool is_label = false;
};

// Returns the pieces of `messages`, or why the template rejects them. The labels of each turn end
// with a piece that is the end-of-turn token, and an unlabelled piece precedes and follows them.
std::expected<std::vector<ChatPiece>, std::string> RenderChat(const ChatLayout& layout,
                                                              std::span<const ChatMessage> messages,
                                                              bool adds_generation_prompt);

}  // namespace baton
