#include "data/chat/chat_layout.h"

#include <format>

#include "base/logging.h"

namespace baton {
namespace {

// Returns a layout whose turns are `opener`, the role, `closer`, the content, `end_of_turn` and
// `separator`.
ChatLayout MakeHeaderLayout(std::string name, std::string_view opener, std::string_view closer,
                            const std::string& end_of_turn, const std::string& separator,
                            bool strips_content) {
  const auto make_turn = [&](std::string_view role, std::string suffix) {
    return TurnLayout{std::format("{}{}{}", opener, role, closer), std::move(suffix),
                      strips_content};
  };
  return {.name = std::move(name),
          .system = make_turn("system", end_of_turn + separator),
          .user = make_turn("user", end_of_turn + separator),
          .assistant = make_turn("assistant", separator),
          .end_of_turn = end_of_turn};
}

ChatLayout MakeChatMlLayout(std::string_view id) {
  ChatLayout layout = MakeHeaderLayout("ChatML", "<|im_start|>", "\n", "<|im_end|>", "\n",
                                       /*strips_content=*/false);
  layout.control_tokens = {"<|im_start|>", "<|im_end|>"};
  layout.has_bos = id == "chatml_bos";
  layout.has_reasoning = id == "chatml_qwen3" || id == "chatml_qwen3_thinking";
  if (id == "chatml_qwen3_thinking") layout.generation_prompt_suffix = "<think>\n";
  return layout;
}

ChatLayout MakeLlamaLayout(std::string_view id) {
  ChatLayout layout = MakeHeaderLayout("Llama 3", "<|start_header_id|>", "<|end_header_id|>\n\n",
                                       "<|eot_id|>", "", /*strips_content=*/true);
  layout.control_tokens = {"<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"};
  layout.has_bos = true;
  layout.always_has_generation_prompt = id == "llama3_always_prompted";
  return layout;
}

ChatLayout MakeGemmaLayout(std::string_view id) {
  ChatLayout layout = MakeHeaderLayout("Gemma", "<start_of_turn>", "\n", "<end_of_turn>", "\n",
                                       /*strips_content=*/true);
  layout.assistant.prefix = "<start_of_turn>model\n";
  layout.control_tokens = {"<start_of_turn>", "<end_of_turn>"};
  layout.system = {};
  layout.has_bos = layout.requires_alternation = true;
  layout.system_placement =
      id == "gemma3" ? SystemPlacement::kFirstUserTurn : SystemPlacement::kRejected;
  return layout;
}

// The versions are those of Mistral's tokenizers. Tekken, the byte-level one, has no spaces.
ChatLayout MakeMistralLayout(std::string_view id) {
  const std::string space = id.contains("tekken") ? "" : " ";
  ChatLayout layout{.name = "Mistral",
                    .control_tokens = {"[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"},
                    .user = {"[INST]" + space, "[/INST]"},
                    .answer_prefix = space,
                    .has_bos = true,
                    .requires_alternation = true,
                    .rejects_empty_content = id.ends_with("_strict")};
  if (id.starts_with("mistral_v0")) {
    layout.assistant.suffix = id == "mistral_v0_spaced" ? " " : "";
    layout.user.suffix = " [/INST]";
    layout.answer_prefix = "";
    layout.system_placement = SystemPlacement::kRejected;
  } else if (id.starts_with("mistral_v1")) {
    layout.user = {" [INST] ", " [/INST]"};
    layout.system_placement = SystemPlacement::kFirstUserTurn;
  } else if (id.starts_with("mistral_v3")) {
    layout.assistant.strips_content = id == "mistral_v3";
    layout.system_placement = SystemPlacement::kFinalUserTurn;
  } else {
    layout.system = {"[SYSTEM_PROMPT]" + space, "[/SYSTEM_PROMPT]"};
    layout.requires_alternation = layout.rejects_empty_content || id.ends_with("_alternating");
  }
  return layout;
}

}  // namespace

ChatLayout GetChatLayout(std::string_view id) {
  if (id.starts_with("chatml")) return MakeChatMlLayout(id);
  if (id.starts_with("llama3")) return MakeLlamaLayout(id);
  if (id.starts_with("gemma")) return MakeGemmaLayout(id);
  CHECK(id.starts_with("mistral")) << "there is no chat layout with the id '" << id << "'";
  return MakeMistralLayout(id);
}

}  // namespace baton
