#include "data/tokenizer/tokenizer_json.h"

#include <algorithm>
#include <map>

#include "base/json/nesting_depth.h"
#include "base/json/parse.h"
#include "base/strings.h"
#include "data/tokenizer/bpe_json.h"
#include "data/tokenizer/byte_level.h"

namespace baton {
namespace tokenizer_json {
namespace {

TokenizerSpec ParseWordPiece(const Json& root, UnicodeTables tables) {
  const auto require_type = [&](const char* key, const char* type) {
    if (!IsEnabled(root, key) || root[key].at("type") != type)
      ThrowUnsupported("WordPiece without {}", type);
  };
  require_type("normalizer", "BertNormalizer");
  require_type("pre_tokenizer", "BertPreTokenizer");
  const Json& normalizer = root["normalizer"];
  if (!IsEnabled(normalizer, "clean_text")) ThrowUnsupported("BertNormalizer without clean_text");
  const bool lower_case = IsEnabled(normalizer, "lowercase");
  const Json strip_accents = normalizer.value("strip_accents", Json());

  const Json& model = root["model"];
  WordPiece word_piece{
      .continuation_prefix = model.at("continuing_subword_prefix"),
      .unknown_id = ParseTokenId(model.at("vocab").at(model.at("unk_token").get<std::string>())),
      .max_word_characters = model.at("max_input_chars_per_word")};
  // Encoding a word takes time cubic in its length.
  if (word_piece.max_word_characters > 1000)
    ThrowUnsupported("max_input_chars_per_word above the limit of 1000");
  for (const auto& [token, id] : model["vocab"].items())
    word_piece.tokens[token] = ParseTokenId(id);
  return {.pre_tokenizer = {.normalizer =
                                BertNormalizer{IsEnabled(normalizer, "handle_chinese_chars"),
                                               strip_accents.is_null() ? lower_case
                                                                       : strip_accents.get<bool>(),
                                               lower_case, tables},
                            .patterns = {MakeBertPattern(tables)}},
          .model = std::move(word_piece)};
}

// Returns "added_tokens" with the ids that `tokenizers` assigns, which ignores the declared ones: a
// token's id in the vocabulary, or else the next id from the vocabulary's size on. A repeated token
// keeps the first one's id and replaces its attributes.
Json AssignAddedIds(const Json& root) {
  const Json& vocabulary = root.at("model").at("vocab");
  auto next_id = static_cast<int64_t>(vocabulary.size());
  Json tokens = Json::array();
  std::map<std::string, size_t> indices;
  for (Json token : root.value("added_tokens", Json::array())) {
    const auto content = token.at("content").get<std::string>();
    if (content.empty()) continue;
    const auto [entry, is_new] = indices.emplace(content, tokens.size());
    if (is_new) {
      token["id"] = vocabulary.contains(content) ? vocabulary[content] : Json(next_id++);
    } else {
      token["id"] = tokens[entry->second]["id"];
    }
    tokens[entry->second] = std::move(token);
  }
  return tokens;
}

TokenizerSpec ParseSpec(const Json& root, TokenizerDialect dialect) {
  const Json& model = root.at("model");
  // Older files have no "type" field.
  const auto type =
      model.value("type", model.contains("merges")                     ? "BPE"
                          : model.contains("max_input_chars_per_word") ? "WordPiece"
                                                                       : "without merges");
  if (type != "BPE" && type != "WordPiece") ThrowUnsupported("the model {}", type);
  TokenizerSpec spec =
      type == "BPE" ? ParseBpe(root, dialect) : ParseWordPiece(root, GetUnicodeTables(dialect));
  const Json added = dialect == TokenizerDialect::kLegacy
                         ? root.value("added_tokens", Json::array())
                         : AssignAddedIds(root);
  for (const Json& token : added) {
    RejectIfEnabled(token, {"single_word", "rstrip"}, "an added token");
    const AddedToken& parsed = spec.pre_tokenizer.added_tokens.emplace_back(AddedToken{
        token.at("content"), ParseTokenId(token.at("id")), IsEnabled(token, "normalized"),
        IsEnabled(token, "special"), IsEnabled(token, "lstrip")});
    // EncodeStream splits WordPiece input at whitespace.
    if (type == "WordPiece" && std::ranges::any_of(parsed.text, IsSpace)) {
      ThrowUnsupported("WordPiece with white space in an added token");
    }
  }
  return spec;
}

// Parses `text` and returns visit(root), converting JSON errors to a UserError.
template <typename Visitor>
auto VisitTokenizerJson(std::string_view text, std::string_view source, const Visitor& visit) {
  CheckJsonNestingDepth(text, source);
  try {
    return visit(ParseSaturatedJson<Json>(text));
  } catch (const Json::exception& error) {
    throw UserError("{} is not a tokenizer.json: {}", source, error.what());
  }
}

}  // namespace
}  // namespace tokenizer_json

using tokenizer_json::Json;

TokenizerSpec ParseTokenizerJson(std::string_view text, std::string_view source,
                                 TokenizerDialect dialect) {
  return tokenizer_json::VisitTokenizerJson(
      text, source, [&](const Json& root) { return tokenizer_json::ParseSpec(root, dialect); });
}

std::string ReassignAddedTokenIds(std::string_view text, std::string_view source,
                                  int64_t vocab_size) {
  return tokenizer_json::VisitTokenizerJson(text, source, [&](Json root) {
    Json tokens = tokenizer_json::AssignAddedIds(root);
    std::erase_if(tokens.get_ref<Json::array_t&>(), [&](const Json& token) {
      return tokenizer_json::IsEnabled(token, "special") &&
             token["id"].get<int64_t>() >= vocab_size;
    });
    root["added_tokens"] = std::move(tokens);
    return root.dump();
  });
}

std::string FormatTokenizerJson(const BpeModel& model,
                                const std::vector<AddedToken>& special_tokens) {
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", true},
                           {"use_regex", true}};
  Json root = {{"version", "1.0"},
               {"added_tokens", Json::array()},
               {"pre_tokenizer", byte_level},
               {"decoder", byte_level},
               {"model", {{"type", "BPE"}, {"merges", Json::array()}}}};
  for (const auto& [bytes, id] : model.tokens) root["model"]["vocab"][EncodeByteLevel(bytes)] = id;
  for (const auto& [left, right] : model.merges) {
    root["model"]["merges"].push_back(EncodeByteLevel(left) + ' ' + EncodeByteLevel(right));
  }
  for (const AddedToken& token : special_tokens) {
    root["added_tokens"].push_back({{"id", token.id},
                                    {"content", token.text},
                                    {"special", true},
                                    {"normalized", false},
                                    {"single_word", false},
                                    {"lstrip", false},
                                    {"rstrip", false}});
  }
  return root.dump();
}

}  // namespace baton
