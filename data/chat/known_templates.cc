#include "data/chat/known_templates.h"

#include <algorithm>
#include <array>

#include "data/chat/template_signature.h"

namespace baton {
namespace {

struct KnownTemplate {
  std::string_view digest;
  std::string_view layout_id;
};

// TRL, Axolotl, Unsloth and llama.cpp ship rewritten copies with the same output.
// docs/reference/chats.md says how to add a template, and how to check it against transformers.
constexpr auto kKnownTemplates = std::to_array<KnownTemplate>({
    {"44900707a6e5135d", "chatml"},                  // ChatML without a default system prompt
    {"a8d62b91f6c9ba57", "chatml"},                  // SmolLM2, Qwen1.5, Qwen2
    {"f707506cee5d6398", "chatml"},                  // The same, TRL
    {"f93940eb58631c67", "chatml"},                  // Qwen2.5
    {"6b1415cab47067b4", "chatml"},                  // The same, TRL
    {"0e45401171323890", "chatml"},                  // Qwen3 Instruct 2507
    {"5dd748ebda3aa9a5", "chatml_bos"},              // ChatML after BOS
    {"432e35bcdbffed3e", "chatml_bos"},              // The same with a default system prompt
    {"cdc03c29dd75b083", "chatml_qwen3"},            // Qwen3
    {"d4a97d69c5f95624", "chatml_qwen3"},            // Its first release
    {"127b452897791a16", "chatml_qwen3_thinking"},   // Qwen3 Thinking 2507
    {"abb227b6a2120609", "llama3"},                  // Llama 3
    {"ad3a51195cc6e54e", "llama3"},                  // The same, TRL
    {"46a1b741e2a1deb9", "llama3"},                  // The same, Axolotl
    {"396c4dba35c57741", "llama3_always_prompted"},  // The first releases of 3 and 3.1
    {"5ab4ca3363628bc3", "llama3_always_prompted"},  // The same, TRL
    {"22245253735d952d", "llama3"},                  // Llama 3.1 and 3.3
    {"9648dda006e7b9e3", "llama3"},                  // The same, TRL
    {"6172ac7c6d823943", "llama3"},                  // Llama 3.2
    {"5c4131d95eab95e1", "llama3"},                  // The same, TRL
    {"24f95144f654270a", "gemma"},                   // Gemma 1 and 2
    {"c556b9f3f9682a93", "gemma"},                   // The same, TRL
    {"dd5734bf1ae84af2", "gemma3"},                  // Gemma 3
    {"7ea948fd2e6c9c81", "gemma3"},                  // The same, TRL
    {"32a7c66e6279ff3a", "mistral_v0_spaced"},       // 7B v0.1, first release
    {"ecf3f6d9c896c604", "mistral_v0"},              // 7B v0.2 and Mixtral, first releases
    {"9e5de06e27c21130", "mistral_v1"},              // 7B v0.1, v0.2 and Mixtral
    {"d6b576e0a88facdd", "mistral_v1"},              // The same, Axolotl
    {"889ca8db3bc32b57", "mistral_v1_strict"},       // The same, latest release
    {"1d28647272a5f8ae", "mistral_v3"},              // 7B v0.3, Large 2407
    {"8690b22d6e9aa05a", "mistral_v3"},              // The same, Axolotl
    {"96e28d1da8c7994f", "mistral_v3_tekken"},       // Nemo
    {"133ebdd4ae1e9736", "mistral_v3_tekken"},       // The same, Axolotl
    {"f2c5a0629acd6ecc", "mistral_v7"},              // Large 2411
    {"167a2650aec842a1", "mistral_v7_tekken"},       // Small 3 and 3.1
    {"9164ae03a53b32fc", "mistral_v7_tekken_alternating"},  // Small 3.2, llama.cpp
    {"9b065b33d5b192ca", "mistral_v7_tekken"},              // Devstral, Unsloth
    {"d47ef0bd8bc570ed", "mistral_v7_tekken_strict"},       // Ministral 3
});

}  // namespace

std::optional<ChatLayout> FindChatLayout(const ChatTemplate& chat_template) {
  const std::optional<TemplateSignature> signature = ComputeTemplateSignature(chat_template.text);
  if (!signature) return std::nullopt;
  const auto known = std::ranges::find(kKnownTemplates, signature->digest, &KnownTemplate::digest);
  if (known == kKnownTemplates.end()) return std::nullopt;
  ChatLayout layout = GetChatLayout(known->layout_id);
  layout.default_system_prompt = signature->default_system_prompt;
  layout.date = signature->date;
  layout.bos_token = chat_template.bos_token;
  layout.eos_token = chat_template.eos_token;
  return layout;
}

}  // namespace baton
