// What a recognised template outputs, as data. A chat is
//
//   bos_token  turn...  [generation prompt]
//
// and a turn is its role's prefix, the content and the role's suffix.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

struct TurnLayout {
  std::string prefix;
  std::string suffix;
  bool strips_content = false;
};

// Where the first message goes if it is a system message.
enum class SystemPlacement : uint8_t {
  kOwnTurn,
  kFirstUserTurn,  // Before the content, followed by a blank line.
  kFinalUserTurn,  // Likewise in the last message if that is the user's, and otherwise nowhere.
  kRejected,
};

struct ChatLayout {
  std::string name;                         // Of the family, for messages.
  std::vector<std::string> control_tokens;  // Those that a new tokenizer gets.
  TurnLayout system;
  TurnLayout user;
  // Its prefix is also the generation prompt, and its suffix follows the end-of-turn token.
  TurnLayout assistant;
  std::string end_of_turn;    // If empty, eos_token.
  std::string answer_prefix;  // Precedes an assistant's content, and is part of the labels.
  bool has_bos = false;
  SystemPlacement system_placement = SystemPlacement::kOwnTurn;
  bool requires_alternation = false;  // User and assistant, after an optional system message.
  bool rejects_empty_content = false;
  bool has_reasoning = false;  // Qwen3's <think> block, which only the final answers keep.
  std::string generation_prompt_suffix;
  bool always_has_generation_prompt = false;

  // The user's replacement for default_system_prompt. Unlike that, it is a message's content.
  std::optional<std::string> system_message;

  // These come from the template.
  std::optional<std::string> default_system_prompt;
  std::optional<std::string> date;  // If set, the first system turn starts with Llama 3.1's dates.
  std::string bos_token;
  std::string eos_token;

  const std::string& GetEndOfTurn() const { return end_of_turn.empty() ? eos_token : end_of_turn; }
};

// Returns the layout with an `id` such as "chatml" or "mistral_nemo". Requires that there is one.
ChatLayout GetChatLayout(std::string_view id);

}  // namespace baton
