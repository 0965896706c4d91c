#include "model/io/exported_tokenizer.h"

#include <map>
#include <nlohmann/json.hpp>

#include "model/backbones/family.h"
#include "model/io/tokenizer_classes.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr const char* kGenericTokenizerClass = "PreTrainedTokenizerFast";

// Returns the text of the special added token `id`, or null if there is none.
json FindSpecialToken(const json& tokenizer, int64_t id) {
  for (const json& token : tokenizer.value("added_tokens", json())) {
    if (token.at("id") == id && token.value("special", false)) return token.at("content");
  }
  return nullptr;
}

// Returns a TemplateProcessing that puts `leading_id` before the first text and `trailing_id` after
// each text. A negative id is omitted.
json MakePostProcessor(const json& tokenizer, int64_t leading_id, int64_t trailing_id,
                       PairTemplate pair_template) {
  json special_tokens = json::object();
  const auto append_token = [&](json& template_items, int64_t id, int type_id) {
    if (id < 0) return;
    const json content = FindSpecialToken(tokenizer, id);
    const std::string name = content.is_null() ? std::to_string(id) : content.get<std::string>();
    special_tokens[name] = {
        {"id", name}, {"ids", json::array({id})}, {"tokens", json::array({name})}};
    template_items.push_back({{"SpecialToken", {{"id", name}, {"type_id", type_id}}}});
  };
  const auto append_text = [&](json& template_items, const char* name, int type_id) {
    template_items.push_back({{"Sequence", {{"id", name}, {"type_id", type_id}}}});
    append_token(template_items, trailing_id, type_id);
  };
  json single = json::array();
  append_token(single, leading_id, 0);
  append_text(single, "A", 0);
  json pair = single;
  const bool has_double_separator = pair_template == PairTemplate::kDoubleSeparator;
  if (has_double_separator) append_token(pair, trailing_id, 0);
  append_text(pair, "B", has_double_separator ? 0 : 1);
  return {{"type", "TemplateProcessing"},
          {"single", single},
          {"pair", pair},
          {"special_tokens", special_tokens}};
}

}  // namespace

std::string FormatExportedTokenizer(std::string_view tokenizer_json,
                                    const Architecture& architecture) {
  json tokenizer = json::parse(tokenizer_json);
  const bool has_cls_sep = architecture.segment_framing() == SegmentFraming::kClsSep;
  tokenizer["post_processor"] =
      MakePostProcessor(tokenizer, has_cls_sep ? architecture.cls_id : architecture.bos_id,
                        architecture.sep_id, GetBackboneFamily(architecture.family).pair_template);
  // Baton applies neither, and `tokenizers` would apply both to every text.
  tokenizer.update({{"truncation", nullptr}, {"padding", nullptr}});
  return tokenizer.dump();
}

bool RequiresTokenizerModule(std::string_view tokenizer_json, const Architecture& architecture) {
  TokenizerClassInputs inputs = {
      .model_config = {{"model_type", GetBackboneFamily(architecture.family).model_type}},
      .options = {{"tokenizer_class", kGenericTokenizerClass}}};
  const json tokenizer = json::parse(tokenizer_json);
  json rebuilt = tokenizer;
  ApplyTokenizerClass(inputs, rebuilt);
  return rebuilt != tokenizer;
}

std::string FormatExportedTokenizerConfig(std::string_view tokenizer_json,
                                          const Architecture& architecture,
                                          bool has_tokenizer_module,
                                          const ExportedChatTemplate& chat_template) {
  const json tokenizer = json::parse(tokenizer_json);
  json config = {{"tokenizer_class", kGenericTokenizerClass},
                 {"clean_up_tokenization_spaces", false}};
  if (architecture.head_kind() == HeadKind::kLanguageModel)
    config["model_input_names"] = {"input_ids", "attention_mask"};
  if (has_tokenizer_module)
    config["auto_map"]["AutoTokenizer"] =
        json::array({nullptr, "tokenization_baton.BatonTokenizer"});
  const std::map<std::string, int64_t> ids = {{"bos_token", architecture.bos_id},
                                              {"eos_token", architecture.eos_id},
                                              {"cls_token", architecture.cls_id},
                                              {"sep_token", architecture.sep_id}};
  // Naming an ordinary token here would turn it into an added one, and so change the ids of text.
  for (const auto& [key, id] : ids) {
    if (const json content = FindSpecialToken(tokenizer, id); !content.is_null())
      config[key] = content;
  }
  // Padded batches need a pad_token. It is masked, so any token serves.
  if (architecture.head_kind() == HeadKind::kLanguageModel && config.contains("eos_token"))
    config["pad_token"] = config["eos_token"];
  if (!chat_template.text.empty()) config["chat_template"] = chat_template.text;
  for (const auto& [key, token] : {std::pair("bos_token", chat_template.bos_token),
                                   std::pair("eos_token", chat_template.eos_token)}) {
    if (!token.empty() && chat_template.text.contains(key)) config[key] = token;
  }
  return config.dump(2) + "\n";
}

}  // namespace baton
