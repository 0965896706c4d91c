#include "trainer/setup/chat_setup.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/strings.h"
#include "data/chat/known_templates.h"
#include "data/chat/template_source.h"
#include "data/formats/unicode.h"
#include "data/tokenizer/tokenizer_json.h"
#include "model/io/exported_config.h"

namespace baton {
namespace {

// Returns the template that data.chat_template names.
std::string ReadRequestedTemplate(const DataOptions& options) {
  if (ToLower(options.chat_template) == kChatMlName) return std::string(kChatMlTemplate);
  const ChatTemplate requested = ReadChatTemplate(options.chat_template);
  if (!requested.text.empty()) return requested.text;
  throw UserError("data.chat_template must be auto, chatml or the path of a template: {}",
                  requested.error.empty() ? options.chat_template + " has none" : requested.error);
}

bool MayUseChats(const Config& config) {
  return HasTask(config.data.tasks, "records") || config.eval.prompt == PromptStyle::kChat;
}

// Returns the template that is stored with the model's tokenizer. `directory` has the files of
// model.pretrained that are at hand, or is empty.
ChatTemplate ReadOwnTemplate(const Config& config, const std::filesystem::path& directory) try {
  std::error_code ignored_error;
  if (config.data.tokenizer != "auto" &&
      std::filesystem::is_directory(config.data.tokenizer, ignored_error))
    return ReadChatTemplate(config.data.tokenizer);
  ChatTemplate own = directory.empty() ? ChatTemplate() : ReadChatTemplate(directory);
  if (!own.text.empty() || config.model.pretrained.empty() || !MayUseChats(config)) return own;
  // A cache may lack chat_template.jinja without recording that the hub has none.
  return ReadChatTemplate(FindModel(config.model.pretrained, ModelFiles::kChatTemplate));
} catch (const UserError& error) {
  return {.error = error.what()};
}

// Sets the variables that no file named to the tokens that the model uses.
void FillTemplateVariables(ModelSetup& model_setup) {
  ChatTemplate& chat_template = model_setup.chat_template;
  const Architecture& backbone = model_setup.backbone;
  const Tokenizer& tokenizer = model_setup.tokenizer;
  if (chat_template.text.empty()) return;
  const auto fill = [&](std::string& variable, int64_t id) {
    if (variable.empty())
      variable = ReplaceInvalidUtf8(tokenizer.GetTokenBytes(static_cast<int32_t>(id)));
  };
  fill(chat_template.bos_token, backbone.bos_id);
  fill(chat_template.eos_token,
       backbone.eos_id >= 0 ? backbone.eos_id : FindEndOfText(tokenizer).value_or(-1));
}

}  // namespace

void InitializeChatTemplate(const std::filesystem::path& directory, ModelSetup& model_setup) {
  const Config& config = model_setup.config;
  ChatTemplate& chat_template = model_setup.chat_template;
  chat_template = ReadOwnTemplate(config, directory);
  if (!directory.empty() && !chat_template.text.empty()) {
    // An export keeps its template even if it was trained with GEN since.
    const std::optional<ExportedConfig> exported = ReadExportedConfig(directory);
    model_setup.is_chat_model = !exported || exported->is_chat_model;
  }
  if (config.data.chat_template != "auto") {
    chat_template.text = ReadRequestedTemplate(config.data);
    chat_template.error.clear();
  }
  FillTemplateVariables(model_setup);
}

void UpdateChatTemplate(const Config& stored, ModelSetup& model_setup) {
  const Config& config = model_setup.config;
  ChatTemplate& chat_template = model_setup.chat_template;
  if (config.data.chat_template == "auto") {
    if (chat_template.text.empty() && MayUseChats(config))
      chat_template = ReadOwnTemplate(config, {});
  } else if (config.data.chat_template != stored.data.chat_template) {
    chat_template.text = ReadRequestedTemplate(config.data);
  }
  FillTemplateVariables(model_setup);
}

Tokenizer AddChatControlTokens(const Tokenizer& tokenizer, const DataOptions& options) {
  if (options.chat_template == "auto") return tokenizer;
  const std::optional<ChatLayout> layout = FindChatLayout({ReadRequestedTemplate(options)});
  if (!layout) return tokenizer;
  nlohmann::json root = nlohmann::json::parse(tokenizer.json());
  for (const std::string& text : layout->control_tokens) {
    if (tokenizer.FindToken(text)) continue;
    root["added_tokens"].push_back({{"id", 0},
                                    {"content", text},
                                    {"special", true},
                                    {"normalized", false},
                                    {"single_word", false},
                                    {"lstrip", false},
                                    {"rstrip", false}});
  }
  return Tokenizer(
      ReassignAddedTokenIds(root.dump(), "tokenizer.json", std::numeric_limits<int64_t>::max()));
}

}  // namespace baton
