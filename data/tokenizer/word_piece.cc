#include "data/tokenizer/word_piece.h"

#include <utf8proc.h>

#include <algorithm>

#include "data/formats/unicode_differences.h"

namespace baton {
namespace {

bool IsChinese(int32_t c) {
  static constexpr CodePointRange kBlocks[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return ContainsCodePoint(kBlocks, c);
}

// Returns true if `c` has the Unicode category Mn (combining accents) in `tables`.
// kChangedNonspacingMarks lists where the tables of Python's `tokenizers` differ from utf8proc's.
bool IsNonspacingMark(int32_t c, UnicodeTables tables) {
  return (utf8proc_category(c) == UTF8PROC_CATEGORY_MN) !=
         (tables == UnicodeTables::kTokenizers && ContainsCodePoint(kChangedNonspacingMarks, c));
}

// Formats `ranges` as the items of a PCRE2 character class.
std::string FormatRanges(std::span<const CodePointRange> ranges) {
  std::string items;
  for (const auto& [first, last] : ranges) items += EncodeUtf8(first) + '-' + EncodeUtf8(last);
  return items;
}

// Removes control characters and converts whitespace to ' '. If `pad_chinese`, surrounds each
// Chinese character with spaces.
std::string CleanText(std::string_view text, bool pad_chinese, UnicodeTables tables) {
  std::string cleaned;
  ForEachCodePoint(text, [&](int32_t c) {
    const utf8proc_category_t category = utf8proc_category(c);
    if (c == '\t' || c == '\n' || c == '\r' || category == UTF8PROC_CATEGORY_ZS ||
        category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP) {
      cleaned += ' ';
    } else if (pad_chinese && IsChinese(c)) {
      cleaned += ' ' + EncodeUtf8(c) + ' ';
    } else if (category == UTF8PROC_CATEGORY_CF) {
      if (tables == UnicodeTables::kTokenizers && ContainsCodePoint(kLaterFormatCharacters, c))
        cleaned += EncodeUtf8(c);
    } else if (c != 0xFFFD && category != UTF8PROC_CATEGORY_CC &&
               category != UTF8PROC_CATEGORY_CO) {
      cleaned += EncodeUtf8(c);
    }
  });
  return cleaned;
}

}  // namespace

std::string MakeBertPattern(UnicodeTables tables) {
  const std::string punctuation = R"(\p{P}!-/:-@\[-`{-~)";
  if (tables == UnicodeTables::kCurrent) return " +|[" + punctuation + "]";
  return " +|(?=[" + punctuation + FormatRanges(kFormerPunctuation) + "])[^" +
         FormatRanges(kLaterPunctuation) + "]";
}

std::string BertNormalizer::operator()(std::string_view text) const {
  const std::string cleaned = CleanText(text, pad_chinese, tables);
  std::string normalized;
  ForEachCodePoint(strip_accents ? NormalizeNfd(cleaned, tables) : cleaned, [&](int32_t c) {
    if (strip_accents && IsNonspacingMark(c, tables)) return;
    normalized += lower_case ? EncodeLowerCase(c) : EncodeUtf8(c);
  });
  return normalized;
}

std::optional<int32_t> WordPiece::FindToken(std::string_view token) const {
  const auto it = tokens.find(std::string(token));
  return it != tokens.end() ? std::optional(it->second) : std::nullopt;
}

void WordPiece::Encode(std::string_view word, std::vector<int32_t>& ids) const {
  if (word.starts_with(' ')) return;
  const auto is_lead_byte = [](char byte) { return (byte & 0xC0) != 0x80; };
  if (std::ranges::count_if(word, is_lead_byte) > max_word_characters)
    return ids.push_back(unknown_id);
  const size_t initial_size = ids.size();
  for (size_t begin = 0; begin < word.size();) {
    const std::string_view token_prefix = begin > 0 ? std::string_view(continuation_prefix) : "";
    std::string candidate = std::string(token_prefix).append(word.substr(begin));
    while (candidate.size() > token_prefix.size() && !tokens.contains(candidate))
      candidate.pop_back();
    if (candidate.size() == token_prefix.size()) {
      ids.resize(initial_size);
      return ids.push_back(unknown_id);
    }
    ids.push_back(tokens.at(candidate));
    begin += candidate.size() - token_prefix.size();
  }
}

}  // namespace baton
