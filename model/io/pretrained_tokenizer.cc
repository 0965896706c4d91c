#include "model/io/pretrained_tokenizer.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "model/formats/json_file.h"
#include "model/io/tokenizer_classes.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

using nlohmann::json;

constexpr int64_t kMaxTokenizerBytes = 256 << 20;
constexpr int64_t kMaxTokenizerConfigBytes = 16 << 20;

// Returns an entry of tokenizer.json's added_tokens, with transformers' defaults.
json MakeAddedToken(const json& token, bool is_special) {
  const json attributes = token.is_object() ? token : json::object();
  is_special = is_special || attributes.value("special", false);
  json added = {{"id", 0},
                {"content", GetTokenContent(token)},
                {"special", is_special},
                {"normalized", attributes.value("normalized", !is_special)}};
  for (const char* key : {"single_word", "lstrip", "rstrip"})
    added[key] = attributes.value(key, false);
  return added;
}

// tokenizer_config.json, with the entries that transformers merges into it from the other files.
struct TokenizerConfig : TokenizerClassInputs {
  std::map<int64_t, json> added_tokens;  // By declared id, which determines only their order.
};

TokenizerConfig ReadTokenizerConfig(const fs::path& directory, const json& root) {
  TokenizerConfig config;
  const auto visit_file = [&](const char* file, const JsonVisitor& visitor) {
    return VisitOptionalJsonFile(directory / file, kMaxTokenizerConfigBytes, visitor);
  };
  config.has_options_file = visit_file("tokenizer_config.json",
                                       [&](json& options) { config.options = std::move(options); });
  VisitOptionalJsonFile(directory / "config.json", kMaxConfigBytes,
                        [&](json& content) { config.model_config = std::move(content); });
  if (config.options.contains("added_tokens_decoder")) {
    for (const auto& entry : config.options["added_tokens_decoder"].items()) {
      config.added_tokens[json::parse(entry.key()).get_ref<json::number_unsigned_t&>()] =
          MakeAddedToken(entry.value(), false);
    }
    return config;
  }
  visit_file("special_tokens_map.json", [&](const json& tokens) { config.options.update(tokens); });
  visit_file("added_tokens.json", [&](const json& tokens) {
    for (const auto& entry : tokens.items()) {
      config.added_tokens[entry.value().get<int64_t>()] = MakeAddedToken(entry.key(), false);
    }
  });
  for (const json& token : GetValue(root, "added_tokens")) {
    config.added_tokens[token.at("id").get<int64_t>()] = MakeAddedToken(token, false);
  }
  return config;
}

// Returns the special tokens in the order in which transformers adds them, which determines the ids
// of those that are not in the vocabulary.
std::vector<json> ListSpecialTokens(const json& options) {
  std::vector<json> tokens;
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                          "cls_token", "mask_token"}) {
    tokens.push_back(GetValue(options, key));
  }
  for (const auto& entry : options.items()) {
    if (entry.key().ends_with("_token")) tokens.push_back(entry.value());
  }
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    for (const json& token : GetValue(options, key)) tokens.push_back(token);
  }
  std::erase_if(tokens, [](const json& token) { return GetTokenContent(token).empty(); });
  return tokens;
}

// Appends the config's added and special tokens to `added`, and marks the special ones.
void AppendAddedTokens(const TokenizerConfig& config, json& added) {
  for (const auto& [id, token] : config.added_tokens) added.push_back(token);
  std::set<std::string> present_texts, special_texts;
  for (const json& token : added) present_texts.insert(GetTokenContent(token));
  for (const json& token : ListSpecialTokens(config.options)) {
    special_texts.insert(GetTokenContent(token));
    if (present_texts.insert(GetTokenContent(token)).second)
      added.push_back(MakeAddedToken(token, true));
  }
  for (json& token : added) {
    if (special_texts.contains(GetTokenContent(token))) token["special"] = true;
  }
}

void ApplyTokenizerConfig(const fs::path& directory, json& root, PretrainedTokenizer& tokenizer) {
  TokenizerConfig config = ReadTokenizerConfig(directory, root);
  tokenizer.eos_token = GetTokenContent(GetValue(config.options, "eos_token"));
  const std::string class_name = ApplyTokenizerClass(config, root);
  if (class_name == "BertTokenizer" || class_name == "RobertaTokenizer") {
    tokenizer.cls_token = GetTokenContent(config.options["cls_token"]);
    tokenizer.sep_token = GetTokenContent(config.options["sep_token"]);
  }
  if (!class_name.empty() || !root["added_tokens"].is_array()) root["added_tokens"] = json::array();
  AppendAddedTokens(config, root["added_tokens"]);
}

// Adds the ids that `processor` puts around a text to the tokenizer's leading_ids and trailing_ids.
void ReadPostProcessor(const json& processor, PretrainedTokenizer& tokenizer) {
  if (processor.is_null() || processor.at("type") == "ByteLevel") return;
  const auto type = processor.at("type").get<std::string>();
  std::vector<int64_t> leading, trailing;
  if (type == "Sequence") {
    for (const json& step : processor.at("processors")) ReadPostProcessor(step, tokenizer);
  } else if (type == "BertProcessing" || type == "RobertaProcessing") {
    leading.push_back(processor.at("cls").at(1).get<int64_t>());
    trailing.push_back(processor.at("sep").at(1).get<int64_t>());
  } else if (type == "TemplateProcessing") {
    bool is_after_text = false;
    for (const json& template_item : processor.at("single")) {
      if (template_item.contains("Sequence")) {
        is_after_text = true;
        continue;
      }
      const auto name = template_item.at("SpecialToken").at("id").get<std::string>();
      for (const json& id : processor.at("special_tokens").at(name).at("ids")) {
        (is_after_text ? trailing : leading).push_back(id.get<int64_t>());
      }
    }
  } else {
    throw UserError("the post-processor {} is not supported; remove it", type);
  }
  tokenizer.leading_ids.insert(tokenizer.leading_ids.begin(), leading.begin(), leading.end());
  tokenizer.trailing_ids.insert(tokenizer.trailing_ids.end(), trailing.begin(), trailing.end());
}

}  // namespace

PretrainedTokenizer ReadPretrainedTokenizer(const fs::path& path) {
  const bool is_directory = fs::is_directory(path);
  PretrainedTokenizer tokenizer{.source = is_directory ? path / "tokenizer.json" : path};
  if (is_directory && !fs::exists(tokenizer.source)) {
    throw UserError(
        "{} has no tokenizer.json; write one with AutoTokenizer's save_pretrained, or name one in "
        "data.tokenizer",
        path.string());
  }
  json root;
  VisitJsonFile(tokenizer.source, kMaxTokenizerBytes,
                [&](json& content) { root = std::move(content); });
  const auto throw_error = [&](const char* cause) {
    if (!is_directory) throw UserError("{}: {}", path.string(), cause);
    throw UserError(
        "the tokenizer of {}: {}. To use tokenizer.json without tokenizer_config.json, set "
        "data.tokenizer={}",
        path.string(), cause, tokenizer.source.string());
  };
  try {
    if (is_directory) ApplyTokenizerConfig(path, root, tokenizer);
    ReadPostProcessor(GetValue(root, "post_processor"), tokenizer);
  } catch (const json::exception& error) {
    throw_error(error.what());
  } catch (const UserError& error) {
    throw_error(error.what());
  }
  tokenizer.json = root.dump();
  return tokenizer;
}

}  // namespace baton
