// The published templates that Baton recognises, by the digests of their signatures.
#pragma once

#include <optional>

#include "data/chat/chat_layout.h"
#include "data/chat/chat_template.h"

namespace baton {

// Returns the layout that `chat_template` outputs, or std::nullopt if it is not a known template.
std::optional<ChatLayout> FindChatLayout(const ChatTemplate& chat_template);

}  // namespace baton
