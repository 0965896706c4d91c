// A model's Jinja chat template. Baton never runs it: ChatFormat recognises it instead.
#pragma once

#include <string>

namespace baton {

struct ChatTemplate {
  std::string text;  // The Jinja source. Empty if the model has none, or if `error` is set.
  // The values of the template's variables of these names.
  std::string bos_token;
  std::string eos_token;
  std::string error;  // Why the template's file could not be read. It is reported only for chats.

  bool operator==(const ChatTemplate&) const = default;
};

}  // namespace baton
