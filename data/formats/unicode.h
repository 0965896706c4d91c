// UTF-8 validation, iteration and Unicode normalization.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace baton {

inline constexpr std::string_view kNotUtf8Message = "the text is not UTF-8; save the file as UTF-8";

// Returns the length in bytes of the longest prefix of `text` that is valid UTF-8.
size_t GetValidUtf8PrefixLength(std::string_view text);
// Vectorized, so much faster than GetValidUtf8PrefixLength().
bool IsUtf8(std::string_view text);

// Returns `text` with each byte that is not part of a valid character replaced by U+FFFD.
std::string ReplaceInvalidUtf8(std::string_view text);

// Returns the length in bytes of `text` without a final multi-byte character that may be truncated.
size_t GetCompleteCharactersLength(std::string_view text);

// Returns the length in bytes of the last character of the valid UTF-8 `text` if it has the
// property White_Space, and otherwise 0.
size_t GetFinalWhitespaceLength(std::string_view text);

// Selects the Unicode character data: the older tables of Python's `tokenizers`, or the current
// ones of utf8proc and PCRE2. See unicode_differences.h.
enum class UnicodeTables { kTokenizers, kCurrent };

// These three require valid UTF-8.
std::string NormalizeNfc(std::string_view text, UnicodeTables tables);
std::string NormalizeNfd(std::string_view text, UnicodeTables tables);
void ForEachCodePoint(std::string_view text, const std::function<void(int32_t)>& visit);

std::string EncodeUtf8(int32_t code_point);
// Returns the UTF-8 of the lower case of `code_point`, by the rules that need no context.
std::string EncodeLowerCase(int32_t code_point);

}  // namespace baton
