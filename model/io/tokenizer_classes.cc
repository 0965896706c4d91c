#include "model/io/tokenizer_classes.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr const char* kEndOfText = "<|endoftext|>";
constexpr const char* kMetaspace = "\u2581";
constexpr const char* kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

void SetDefaultTokens(json& options, const std::map<std::string, std::string>& tokens) {
  for (const auto& [key, token] : tokens) options.emplace(key, token);
}

// Replaces the model by a BPE with the same vocabulary and merges, and removes the normalizer.
void ResetBpe(json& root) {
  json& model = root.at("model");
  json bpe = {{"type", "BPE"}};
  for (const char* key : {"vocab", "merges"}) bpe[key] = std::move(model.at(key));
  model = std::move(bpe);
  root["normalizer"] = nullptr;
}

void ResetByteLevelBpe(const json& options, json& root) {
  ResetBpe(root);
  root["decoder"] =
      root["pre_tokenizer"] = {{"type", "ByteLevel"},
                               {"add_prefix_space", GetValue(options, "add_prefix_space") == true},
                               {"trim_offsets", true},
                               {"use_regex", true}};
}

json MakeReplaceStep(const char* pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{"String", pattern}}}, {"content", content}};
}

void ResetSentencePieceBpe(json& root) {
  ResetBpe(root);
  root["model"].update({{"byte_fallback", true}, {"fuse_unk", true}});
  root["decoder"] = {
      {"type", "Sequence"},
      {"decoders",
       {MakeReplaceStep(kMetaspace, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}}}};
}

void RebuildGpt2(TokenizerClassInputs& inputs, json& root) {
  SetDefaultTokens(
      inputs.options,
      {{"bos_token", kEndOfText}, {"eos_token", kEndOfText}, {"unk_token", kEndOfText}});
  ResetByteLevelBpe(inputs.options, root);
}

void RebuildGptNeox(TokenizerClassInputs& inputs, json& root) {
  RebuildGpt2(inputs, root);
  SetDefaultTokens(inputs.options, {{"pad_token", "<|padding|>"}});
  root["normalizer"] = {{"type", "NFC"}};
  root["post_processor"] = nullptr;
}

void RebuildRoberta(TokenizerClassInputs& inputs, json& root) {
  SetDefaultTokens(inputs.options, {{"bos_token", "<s>"},
                                    {"eos_token", "</s>"},
                                    {"sep_token", "</s>"},
                                    {"cls_token", "<s>"},
                                    {"unk_token", "<unk>"},
                                    {"pad_token", "<pad>"},
                                    {"mask_token", "<mask>"}});
  ResetByteLevelBpe(inputs.options, root);
  root["post_processor"] = nullptr;
}

void RebuildQwen2(TokenizerClassInputs& inputs, json& root) {
  SetDefaultTokens(
      inputs.options,
      {{"unk_token", kEndOfText}, {"eos_token", kEndOfText}, {"pad_token", kEndOfText}});
  ResetByteLevelBpe(inputs.options, root);
  root["normalizer"] = {{"type", "NFC"}};
  json byte_level = root["pre_tokenizer"];
  byte_level["use_regex"] = false;
  const json split = {{"type", "Split"},
                      {"pattern", {{"Regex", kQwen2Pattern}}},
                      {"behavior", "Isolated"},
                      {"invert", false}};
  root["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {split, byte_level}}};
}

void RebuildLlama(TokenizerClassInputs& inputs, json& root) {
  SetDefaultTokens(inputs.options,
                   {{"unk_token", "<unk>"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}});
  ResetSentencePieceBpe(root);
  const char* prepend_scheme = "never";
  if (GetValue(inputs.options, "add_prefix_space") != false) {
    prepend_scheme = GetValue(inputs.options, "legacy") == true ? "always" : "first";
    root["decoder"]["decoders"].push_back(
        {{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  root["pre_tokenizer"] = {{"type", "Metaspace"},
                           {"replacement", kMetaspace},
                           {"prepend_scheme", prepend_scheme},
                           {"split", false}};
}

void RebuildGemma(TokenizerClassInputs& inputs, json& root) {
  SetDefaultTokens(inputs.options, {{"unk_token", "<unk>"},
                                    {"bos_token", "<bos>"},
                                    {"eos_token", "<eos>"},
                                    {"pad_token", "<pad>"},
                                    {"mask_token", "<mask>"}});
  ResetSentencePieceBpe(root);
  root["normalizer"] = MakeReplaceStep(" ", kMetaspace);
  root["pre_tokenizer"] = {{"type", "Split"},
                           {"pattern", {{"String", " "}}},
                           {"behavior", "MergedWithPrevious"},
                           {"invert", false}};
}

void RebuildBert(TokenizerClassInputs& inputs, json& root) {
  json& options = inputs.options;
  // An incomplete copy of a cased model would silently become an uncased one.
  if (!inputs.has_options_file && root["normalizer"].is_object() &&
      GetValue(root["normalizer"], "lowercase") == false) {
    throw UserError(
        "tokenizer.json is cased, but without a tokenizer_config.json AutoTokenizer converts to "
        "lower case; add that file with do_lower_case");
  }
  SetDefaultTokens(options, {{"unk_token", "[UNK]"},
                             {"sep_token", "[SEP]"},
                             {"pad_token", "[PAD]"},
                             {"cls_token", "[CLS]"},
                             {"mask_token", "[MASK]"}});
  json& model = root.at("model");
  model = {{"type", "WordPiece"},
           {"vocab", std::move(model.at("vocab"))},
           {"unk_token", GetTokenContent(options["unk_token"])},
           {"continuing_subword_prefix", "##"},
           {"max_input_chars_per_word", 100}};
  root["normalizer"] = {{"type", "BertNormalizer"},
                        {"clean_text", true},
                        {"handle_chinese_chars", options.value("tokenize_chinese_chars", true)},
                        {"strip_accents", GetValue(options, "strip_accents")},
                        {"lowercase", options.value("do_lower_case", true)}};
  root["pre_tokenizer"] = {{"type", "BertPreTokenizer"}};
  root["post_processor"] = nullptr;
}

struct TokenizerClass {
  std::string name;
  void (*rebuild)(TokenizerClassInputs&, json&);
  std::vector<std::string> model_types;  // Those for which it is the default class.
};

std::vector<TokenizerClass> ListTokenizerClasses() {
  return {{"BertTokenizer", RebuildBert, {"bert"}},
          {"GemmaTokenizer", RebuildGemma, {"gemma3", "gemma3_text"}},
          {"GPT2Tokenizer", RebuildGpt2, {"gpt2"}},
          {"GPTNeoXTokenizer", RebuildGptNeox, {"gpt_neox"}},
          {"LlamaTokenizer", RebuildLlama, {}},
          {"Qwen2Tokenizer", RebuildQwen2, {"qwen2", "qwen3"}},
          {"RobertaTokenizer", RebuildRoberta, {"roberta"}}};
}

// Returns the class that AutoTokenizer selects, or "" for the generic one.
std::string SelectClassName(const TokenizerClassInputs& inputs, const json& root) {
  const std::string model_type = GetTokenContent(GetValue(inputs.model_config, "model_type"));
  // transformers ignores the class that the files of these two model types declare. An export of
  // Baton uses its tokenizer.json unmodified; see RequiresTokenizerModule().
  if (model_type == "mistral") return "";
  if (model_type == "qwen2" && !inputs.model_config.contains("baton")) return "Qwen2Tokenizer";

  std::string name = GetTokenContent(GetValue(inputs.options, "tokenizer_class"));
  if (name.empty()) name = GetTokenContent(GetValue(inputs.model_config, "tokenizer_class"));
  if (name.empty()) {
    const bool is_word_piece = !root.at("model").contains("merges");
    for (const TokenizerClass& candidate : ListTokenizerClasses()) {
      if (std::ranges::contains(candidate.model_types, model_type) &&
          is_word_piece == (model_type == "bert"))
        return candidate.name;
    }
  }
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  const auto is_byte_level = [&](const char* key) {
    return GetValue(root, key).dump().contains("\"ByteLevel\"");
  };
  if (name == "LlamaTokenizer" && (is_byte_level("pre_tokenizer") || is_byte_level("decoder")))
    return "";
  return name == "PreTrainedTokenizer" || name == "TokenizersBackend" ? "" : name;
}

}  // namespace

json GetValue(const json& object, const char* key) { return object.value(key, json()); }

std::string GetTokenContent(const json& token) {
  if (token.is_object()) return token.value("content", "");
  return token.is_string() ? token.get<std::string>() : "";
}

std::string ApplyTokenizerClass(TokenizerClassInputs& inputs, json& root) {
  if (inputs.options.contains("fast_tokenizer_files"))
    throw UserError("fast_tokenizer_files is not supported");
  if (GetValue(inputs.model_config, "model_type") == "mistral" &&
      GetValue(inputs.options, "fix_mistral_regex") == true)
    throw UserError("fix_mistral_regex = true is not supported");
  std::string name = SelectClassName(inputs, root);
  if (name.empty()) return name;
  const std::vector<TokenizerClass> classes = ListTokenizerClasses();
  const auto selected = std::ranges::find(classes, name, &TokenizerClass::name);
  if (selected == classes.end()) throw UserError("tokenizer_class = {} is not supported", name);
  selected->rebuild(inputs, root);
  return name;
}

}  // namespace baton
