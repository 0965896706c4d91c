#include "data/tokenizer/bpe_json.h"

#include <algorithm>

#include "data/tokenizer/byte_level.h"
#include "data/tokenizer/split_pattern.h"

namespace baton::tokenizer_json {
namespace {

// Returns the steps of the normalizer or pre-tokenizer `key`, which may be absent, a single step,
// or a Sequence with its steps under `list_key`.
std::vector<Json> GetPipelineSteps(const Json& root, const char* key, const char* list_key) {
  if (!IsEnabled(root, key)) return {};
  const Json& step = root.at(key);
  return step.at("type") == "Sequence" ? step.at(list_key).get<std::vector<Json>>()
                                       : std::vector<Json>(1, step);
}

void ParseNormalizer(const Json& root, TokenizerDialect dialect, PreTokenizerSpec& spec) {
  for (const Json& step : GetPipelineSteps(root, "normalizer", "normalizers")) {
    const auto type = step.at("type").get<std::string>();
    if (type == "NFC") {
      spec.normalizer = [tables = GetUnicodeTables(dialect)](std::string_view text) {
        return NormalizeNfc(text, tables);
      };
    } else if (type == "Prepend" && step.at("prepend") == kMetaspace &&
               spec.prefix_space == PrefixSpace::kNever) {
      spec.prefix_space = PrefixSpace::kNormalizer;
    } else if (type == "Replace" && step.at("pattern").value("String", "") == " " &&
               step.at("content") == kMetaspace) {
      spec.normalizer_replaces_spaces = true;
    } else if (type == "Prepend" || type == "Replace") {
      ThrowUnsupported("the normalizer {}", step.dump());
    } else {
      ThrowUnsupported("the normalizer {}", type);
    }
  }
  if (spec.prefix_space == PrefixSpace::kNormalizer && !spec.normalizer_replaces_spaces)
    ThrowUnsupported("the normalizer Prepend without Replace");
}

// The last of `steps` must be ByteLevel.
void ParseByteLevelSteps(const std::vector<Json>& steps, TokenizerDialect dialect,
                         PreTokenizerSpec& spec) {
  const bool is_legacy = dialect == TokenizerDialect::kLegacy;
  spec.splits_at_empty_matches = !is_legacy;
  bool has_byte_level = false;
  for (const Json& step : steps) {
    const auto type = step.at("type").get<std::string>();
    if (has_byte_level) ThrowUnsupported("the pre-tokenizer {} after ByteLevel", type);
    if (type == "ByteLevel") {
      has_byte_level = true;
      if (IsEnabled(step, "add_prefix_space")) {
        if (steps.size() > 1) ThrowUnsupported("ByteLevel's add_prefix_space with other steps");
        spec.prefix_space = PrefixSpace::kAlways;
      }
      if (step.value("use_regex", true)) spec.patterns.emplace_back(kGpt2Pattern);
    } else if (type == "Digits") {
      // Digits also matches the numbers added in Unicode 17, which PCRE2 10.47 lacks.
      const std::string digit =
          is_legacy ? R"(\p{N})" : R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";
      spec.patterns.push_back(IsEnabled(step, "individual_digits") ? digit : digit + '+');
    } else if (type == "Split") {
      RejectIfEnabled(step, {"invert"}, "Split");
      RejectIfEnabled(step.at("pattern"), {"String"}, "a Split pattern");
      if (step.at("behavior") != "Isolated")
        ThrowUnsupported("Split's behavior {}", step["behavior"].dump());
      const auto pattern = step.at("pattern").at("Regex").get<std::string>();
      spec.patterns.push_back(is_legacy ? pattern : TranslateSplitPattern(pattern));
    } else {
      ThrowUnsupported("the pre-tokenizer {}", type);
    }
  }
  if (!has_byte_level) ThrowUnsupported("BPE without a ByteLevel or Metaspace pre-tokenizer");
}

// Returns true if each space starts a word.
bool ParseSentencePieceSteps(const std::vector<Json>& steps, PreTokenizerSpec& spec) {
  if (steps.empty()) return false;
  const Json& step = steps.back();
  const auto type = step.at("type").get<std::string>();
  if (steps.size() > 1) ThrowUnsupported("a Sequence of pre-tokenizers with metaspaces");
  // Gemma splits at spaces, of which its normalizer leaves none.
  if (type == "Split" && step.at("pattern").value("String", "") == " " &&
      !IsEnabled(step, "invert"))
    return false;
  if (type != "Metaspace") ThrowUnsupported("the pre-tokenizer {} with metaspaces", type);
  if (step.value("replacement", "") != kMetaspace)
    ThrowUnsupported("Metaspace with a replacement other than {}", kMetaspace);
  const std::string scheme =
      step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
  if (scheme != "never") {
    if (scheme != "first" && scheme != "always")
      ThrowUnsupported("Metaspace's prepend_scheme {}", scheme);
    if (spec.prefix_space != PrefixSpace::kNever)
      ThrowUnsupported("Metaspace's prepend_scheme {} after the normalizer Prepend", scheme);
    spec.prefix_space = scheme == "first" ? PrefixSpace::kFirst : PrefixSpace::kAlways;
  }
  return step.value("split", true);
}

// Accepts both forms of a merge: "a b" and ["a", "b"].
std::pair<std::string_view, std::string_view> SplitMerge(const Json& merge) {
  using String = const Json::string_t&;
  if (!merge.is_string()) return {merge.at(0).get_ref<String>(), merge.at(1).get_ref<String>()};
  const std::string_view text = merge.get_ref<String>();
  const size_t space = text.find(' ');
  if (space == std::string::npos) ThrowUnsupported("the merge '{}'", text);
  return {text.substr(0, space), text.substr(space + 1)};
}

BpeModel ParseByteLevelModel(const Json& json) {
  RejectIfEnabled(json, {"byte_fallback"}, "byte-level BPE");
  BpeModel model{.ignore_merges = IsEnabled(json, "ignore_merges")};
  int single_byte_token_count = 0;
  for (const auto& [token_text, id] : json.at("vocab").get_ref<const Json::object_t&>()) {
    // A token outside the byte-level alphabet can be produced only as an added token.
    const std::optional<std::string> bytes = DecodeByteLevel(token_text);
    if (!bytes) continue;
    single_byte_token_count += bytes->size() == 1 ? 1 : 0;
    model.tokens.emplace_back(*bytes, ParseTokenId(id));
  }
  if (single_byte_token_count < 256) RejectIfEnabled(json, {"unk_token"}, "BPE");
  model.merges.reserve(json.at("merges").size());
  for (const Json& merge : json.at("merges")) {
    const auto [left_text, right_text] = SplitMerge(merge);
    auto left = DecodeByteLevel(left_text), right = DecodeByteLevel(right_text);
    if (!left || !right) ThrowUnsupported("the merge '{} {}'", left_text, right_text);
    model.merges.emplace_back(std::move(*left), std::move(*right));
  }
  return model;
}

// Returns BpeModel::fallback_ids. Requires that every character can be encoded, so that unk_token
// and fuse_unk have no effect.
std::vector<int32_t> ParseFallbackIds(const Json& vocabulary) {
  if (!vocabulary.contains(kMetaspace))
    ThrowUnsupported("a vocabulary without the token {}", kMetaspace);
  std::vector<int32_t> ids(256, BpeModel::kNoToken);
  for (int byte = 0; byte < 256; ++byte) {
    const std::string name = std::format("<0x{:02X}>", byte);
    if (vocabulary.contains(name)) {
      ids[byte] = ParseTokenId(vocabulary.at(name));
    } else if (byte >= 0x80 || !vocabulary.contains(std::string(1, static_cast<char>(byte)))) {
      ThrowUnsupported("byte_fallback without the token {}", name);
    }
  }
  return ids;
}

BpeModel ParseSentencePieceModel(const Json& json) {
  RejectIfEnabled(json, {"ignore_merges"}, "SentencePiece BPE");
  if (!IsEnabled(json, "byte_fallback"))
    ThrowUnsupported("SentencePiece BPE without byte_fallback");
  BpeModel model{.fallback_ids = ParseFallbackIds(json.at("vocab"))};
  // BPE's input has no literal space, so it never produces a token with one.
  for (const auto& [text, id] : json.at("vocab").get_ref<const Json::object_t&>()) {
    if (!text.contains(' ')) model.tokens.emplace_back(ReplaceMetaspaces(text), ParseTokenId(id));
  }
  const auto is_byte_token = [](std::string_view text) {
    return text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
  };
  model.merges.reserve(json.at("merges").size());
  for (const Json& merge : json.at("merges")) {
    const auto [left, right] = SplitMerge(merge);
    if (left.empty() || right.empty() || is_byte_token(left) || is_byte_token(right))
      ThrowUnsupported("the merge '{} {}'", left, right);
    if (!left.contains(' ') && !right.contains(' '))
      model.merges.emplace_back(ReplaceMetaspaces(left), ReplaceMetaspaces(right));
  }
  return model;
}

JoinedBytePairs FindJoinedPairs(const BpeModel& model, bool splits_at_spaces, bool uses_nfc) {
  JoinedBytePairs pairs;
  for (const auto& [left, right] : model.merges) {
    if (!splits_at_spaces || right.front() != ' ') pairs.Insert(left.back(), right.front());
  }
  // No word starts with a continuation byte. With NFC, words start only with ASCII, since streaming
  // must not resume inside a sequence of combining characters.
  for (int left = 0; left < 256; ++left) {
    for (int right = 0x80; right < (uses_nfc ? 0x100 : 0xC0); ++right) pairs.Insert(left, right);
  }
  return pairs;
}

}  // namespace

TokenizerSpec ParseBpe(const Json& root, TokenizerDialect dialect) {
  const Json& json = root.at("model");
  RejectIfEnabled(json, {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}, "BPE");
  PreTokenizerSpec spec;
  ParseNormalizer(root, dialect, spec);
  const std::vector<Json> steps = GetPipelineSteps(root, "pre_tokenizer", "pretokenizers");
  const auto is_metaspace = [](const Json& step) { return step.at("type") == "Metaspace"; };
  if (!spec.normalizer_replaces_spaces && std::ranges::none_of(steps, is_metaspace)) {
    ParseByteLevelSteps(steps, dialect, spec);
    return {std::move(spec), ParseByteLevelModel(json)};
  }
  const bool splits_at_spaces = ParseSentencePieceSteps(steps, spec);
  BpeModel model = ParseSentencePieceModel(json);
  spec.joined_pairs = FindJoinedPairs(model, splits_at_spaces, spec.normalizer != nullptr);
  return {std::move(spec), std::move(model)};
}

}  // namespace baton::tokenizer_json
