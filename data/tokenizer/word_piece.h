// BERT's tokenizer model, which encodes a word by greedy longest match from the left, and its
// normalizer and pre-tokenizer pattern.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/formats/unicode.h"

namespace baton {

struct WordPiece {
  // Appends the ids of `word` to `ids`. A word that is longer than max_word_characters or cannot be
  // matched completely gives one unknown_id. Whitespace gives no id.
  void Encode(std::string_view word, std::vector<int32_t>& ids) const;
  std::optional<int32_t> FindToken(std::string_view token) const;

  std::unordered_map<std::string, int32_t> tokens;
  std::string continuation_prefix;  // Marks tokens that continue a word, usually "##".
  int32_t unknown_id = 0;
  int64_t max_word_characters = 0;
};

// Returns the pattern of BertPreTokenizer, which isolates whitespace and each punctuation mark.
std::string MakeBertPattern(UnicodeTables tables);

// The BertNormalizer of `tokenizers`, with clean_text enabled.
struct BertNormalizer {
  // Requires valid UTF-8. Converts all whitespace to ' '.
  std::string operator()(std::string_view text) const;

  bool pad_chinese = true;
  bool strip_accents = true;
  bool lower_case = true;
  UnicodeTables tables = UnicodeTables::kTokenizers;
};

}  // namespace baton
