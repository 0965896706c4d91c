#include "data/chat/template_source.h"

#include <format>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "data/formats/unicode.h"

namespace baton {
namespace {

constexpr int64_t kMaxTemplateBytes = 512 << 10;
constexpr int64_t kMaxTemplateConfigBytes = 16 << 20;

// Sets the members of `chat_template` that the JSON file `path` has.
void ReadTemplateConfig(const std::filesystem::path& path, ChatTemplate& chat_template) try {
  nlohmann::json config = nlohmann::json::parse(ReadTextFile(path, kMaxTemplateConfigBytes));
  for (const auto& [key, text] : {std::pair("bos_token", &chat_template.bos_token),
                                  {"eos_token", &chat_template.eos_token}}) {
    const nlohmann::json& token = config[key];
    if (!token.is_null()) (token.is_object() ? token.at("content") : token).get_to(*text);
  }
  const nlohmann::json& templates = config["chat_template"];
  if (templates.is_array()) {
    for (const nlohmann::json& entry : templates) {
      if (entry.at("name") == "default") entry.at("template").get_to(chat_template.text);
    }
  } else if (!templates.is_null()) {
    templates.get_to(chat_template.text);
  }
} catch (const nlohmann::json::exception& error) {
  throw UserError("{}: {}", path.string(), error.what());
}

}  // namespace

ChatTemplate ReadChatTemplate(const std::filesystem::path& path) try {
  ChatTemplate chat_template;
  if (std::filesystem::is_directory(path)) {
    for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
      if (std::filesystem::exists(path / name)) ReadTemplateConfig(path / name, chat_template);
    }
    if (const auto file = path / "chat_template.jinja"; std::filesystem::exists(file))
      chat_template.text = ReadTextFile(file, kMaxTemplateBytes);
  } else if (path.extension() == ".json") {
    ReadTemplateConfig(path, chat_template);
  } else {
    chat_template.text = ReadTextFile(path, kMaxTemplateBytes);
  }
  if (std::ssize(chat_template.text) > kMaxTemplateBytes)
    throw UserError("{}: the template is larger than {} bytes", path.string(), kMaxTemplateBytes);
  if (!IsUtf8(chat_template.text)) throw UserError("{}: {}", path.string(), kNotUtf8Message);
  return chat_template;
} catch (const UserError& error) {
  return {.error = error.what()};
} catch (const std::filesystem::filesystem_error& error) {
  return {.error = std::format("{}: {}", error.path1().string(), error.code().message())};
}

}  // namespace baton
