// The first stage of tokenization: normalizes text and splits it into words, which Bpe or WordPiece
// then encode independently.
//
//   text -> split at raw added tokens -> normalize -> split at normalized added tokens
//        -> split by each pattern, or between bytes that no merge joins -> words
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/metaspace.h"
#include "data/tokenizer/split_regex.h"

namespace baton {

// The regular expression of the ByteLevel pre-tokenizer.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Normalized text, and its partition into words as byte ranges. `text` has no prefix spaces and
// keeps its metaspaces, so that streaming can split its end again.
struct PreTokenizedText {
  static constexpr int32_t kNotAddedToken = -1;
  struct Word {
    size_t begin;
    size_t end;
    int32_t added_token_id = kNotAddedToken;
    bool has_prefix_space = false;  // The word is a space followed by text[begin, end).
  };

  std::string_view GetWordText(const Word& word) const {
    return std::string_view(text).substr(word.begin, word.end - word.begin);
  }

  std::string text;
  std::vector<Word> words;
};

// Normalizes valid UTF-8. An empty function leaves the text unchanged.
using Normalizer = std::function<std::string(std::string_view)>;

// Where a space is inserted, so that a first word is encoded like any other.
enum class PrefixSpace {
  kNever,
  kFirst,       // At the start of the text, unless a space is there.
  kAlways,      // There and after each added token, unless a space is there.
  kNormalizer,  // At the start of the text and after each raw added token, even before a space.
};

struct PreTokenizerSpec {
  std::vector<AddedToken> added_tokens;
  Normalizer normalizer;
  bool normalizer_replaces_spaces = false;  // With metaspaces; `normalizer` omits that step.
  PrefixSpace prefix_space = PrefixSpace::kNever;
  // Each pattern (PCRE2 syntax) in turn isolates its matches within the words that the previous one
  // produced.
  std::vector<std::string> patterns;
  bool splits_at_empty_matches = true;  // If false, a zero-width match is ignored.
  // Set for a SentencePiece tokenizer, which has no patterns.
  std::optional<JoinedBytePairs> joined_pairs;
};

struct SplitOptions {
  bool parse_special_tokens = false;
  bool is_continuation = false;  // The text follows other text, so its start gets no prefix space.
};

class PreTokenizer {
 public:
  // Throws std::invalid_argument for a malformed pattern or one with look-behind.
  explicit PreTokenizer(const PreTokenizerSpec& spec);

  // Replaces invalid UTF-8 with U+FFFD.
  PreTokenizedText SplitIntoWords(std::string_view text, SplitOptions options = {}) const;
  // Requires valid UTF-8.
  std::string Normalize(std::string_view text) const;
  // Returns how many leading words cannot change when more text is appended. The remaining text can
  // be split again as a continuation.
  size_t CountStableWords(const PreTokenizedText& words) const;

  bool adds_prefix_space() const { return prefix_space_ != PrefixSpace::kNever; }
  bool uses_metaspace() const { return joined_pairs_.has_value(); }

 private:
  using Words = std::vector<PreTokenizedText::Word>;

  // Each of these appends the words of text[begin, text.size()) to `words`.
  void SplitNormalized(std::string_view text, size_t begin, SplitOptions options,
                       Words& words) const;
  void SplitOrdinaryText(std::string_view text, size_t begin, Words& words) const;
  void SplitByPattern(size_t pattern_index, std::string_view text, size_t begin,
                      Words& words) const;

  Normalizer normalizer_;
  PrefixSpace prefix_space_;
  std::vector<SplitRegex> patterns_;
  std::optional<JoinedBytePairs> joined_pairs_;
  AddedTokenMatcher raw_added_tokens_;
  AddedTokenMatcher normalized_added_tokens_;
};

}  // namespace baton
