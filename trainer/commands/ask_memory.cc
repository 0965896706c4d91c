#include "trainer/commands/ask_memory.h"

#include <ATen/ATen.h>

#include <format>
#include <nlohmann/json.hpp>

#include "data/chat/chat_format.h"
#include "trainer/config/legacy_memory.h"
#include "trainer/store/checkpoint.h"
#include "trainer/ui/progress_bar.h"

namespace baton {
namespace {

// A chat's memory has a version of its own, so that a Baton without chats refuses it.
constexpr int64_t kTextMemoryVersion = 1, kChatMemoryVersion = 2;

// Returns the chat format that `file` was saved in, or null.
std::shared_ptr<const ChatFormat> ReadSavedChatFormat(const std::string& path,
                                                      const Hdf5Reader& file,
                                                      const ModelSetup& model_setup) {
  const bool is_chat = file.ReadAttribute("memory_format_version") == kChatMemoryVersion;
  const std::optional<PromptStyle> style = model_setup.config.eval.prompt;
  if (style != kAuto && (style == PromptStyle::kChat) != is_chat) {
    throw UserError("{} was saved {} the chat format; leave eval.prompt unset, or save it again",
                    path, is_chat ? "in" : "without");
  }
  if (!is_chat) return nullptr;
  std::shared_ptr<const ChatFormat> chat_format = model_setup.GetSpecialTokens().chat_format;
  if (!chat_format || chat_format->digest() != file.ReadText("chat_format"))
    throw UserError("{} was saved with another chat template; check data.chat_template", path);
  return chat_format;
}

}  // namespace

PrefilledDocument PrefillDocument(const Sample& document, int pipeline_size,
                                  const Evaluator& evaluator) {
  PrefilledDocument prefilled{
      evaluator.Prefill(document, pipeline_size,
                        MakeProgressCallback("reading", 1.0 * document.size() / pipeline_size)),
      document};
  if (prefilled.history.token_count == 0) return prefilled;
  for (const at::Tensor& tensor : prefilled.history.state) {
    if (!tensor.isfinite().all().item<bool>())
      throw UserError("{} over the document", kNonFiniteMessage);
  }
  std::vector<int32_t> remaining_tokens(document.size() - prefilled.history.token_count);
  document.Read(prefilled.history.token_count, remaining_tokens);
  prefilled.remainder = Sample(remaining_tokens, 0);
  return prefilled;
}

std::string FormatMemorySettings(const Model& model) {
  const MemoryOptions& memory = model.spec().memory;
  std::string settings =
      std::format("{} {} {}", model.spec().segment_length, model.memory_spec().token_counts.context,
                  memory.normalizes_features);
  if (model.memory_spec().token_counts.is_bidirectional) settings += " blocks";
  if (memory.rescales_memory) settings += " rescaled";
  return settings + model.memory_spec().settings_digest_text;
}

void SaveMemory(const std::string& path, const SavedMemory& memory,
                const std::string& model_digest) {
  const auto& [prefilled, chat_format] = memory;
  Hdf5Writer file(path);
  file.WriteAttribute("memory_format_version",
                      chat_format ? kChatMemoryVersion : kTextMemoryVersion);
  if (chat_format) file.WriteText("chat_format", chat_format->digest());
  file.WriteAttribute("tokens", prefilled.history.token_count);
  file.WriteText("model", model_digest);
  file.WriteText("rest", nlohmann::json(prefilled.remainder.ReadAllTokens()).dump());
  for (int state_index = 0; const at::Tensor& tensor : prefilled.history.state) {
    WriteTensor(file, std::format("state/{}", state_index++), tensor[0]);
  }
  file.Commit();
}

SavedMemory LoadMemory(const std::string& path, const Model& model, const ModelSetup& model_setup,
                       const std::string& model_digest) {
  const Hdf5Reader file(path);
  if (!file.Contains("rest"))
    throw UserError("{} is not a saved memory file; create one with --save", path);
  if (file.ReadAttribute("memory_format_version") > kChatMemoryVersion) {
    throw UserError("{} was saved by a newer Baton", path);
  }
  if (file.ReadText("model") != model_digest) {
    const std::string legacy_override = FormatLegacyMemoryOverride(model.spec().memory);
    throw UserError("{} was saved by another model, or with other settings{}", path,
                    legacy_override.empty()
                        ? ""
                        : "; if Baton 0.6.0 or earlier saved it, add " + legacy_override);
  }
  PrefilledDocument prefilled{{.token_count = file.ReadAttribute("tokens")},
                              Sample(nlohmann::json::parse(file.ReadText("rest")), 0)};
  for (size_t state_index = 0;
       prefilled.history.token_count > 0 && state_index < model.memory_spec().states.size();
       ++state_index) {
    const at::Tensor tensor =
        model.weights().flat_all().master.new_empty(model.memory_spec().states[state_index].shape);
    ReadTensor(file, std::format("state/{}", state_index), tensor);
    prefilled.history.state.push_back(tensor.unsqueeze(0));
  }
  return {prefilled, ReadSavedChatFormat(path, file, model_setup)};
}

}  // namespace baton
