#include "data/formats/unicode.h"

#include <simdjson.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "base/logging.h"
#include "data/formats/unicode_differences.h"

namespace baton {
namespace {

bool IsAscii(char c) { return static_cast<uint8_t>(c) < 0x80; }

const uint8_t* AsUnsignedBytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

std::string NormalizeWithUtf8proc(std::string_view text, utf8proc_option_t form) {
  if (std::ranges::all_of(text, IsAscii)) return std::string(text);
  uint8_t* result = nullptr;
  const auto length =
      utf8proc_map(AsUnsignedBytes(text), std::ssize(text), &result,
                   // NOLINTNEXTLINE(*EnumCastOutOfRange): the enumeration is a set of flags
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | form));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(result, std::free);
  CHECK_GE(length, 0) << "cannot normalize " << text.size()
                      << " bytes: " << utf8proc_errmsg(length);
  return {reinterpret_cast<const char*>(result), static_cast<size_t>(length)};
}

// `tokenizers` treats a code point in kNotNormalized as a starter without compositions, so it is
// copied unchanged and the text on either side of it is normalized separately.
std::string NormalizeWithTables(std::string_view text, utf8proc_option_t form,
                                UnicodeTables tables) {
  constexpr uint8_t kLowestLeadByte = 0xC0 | kNotNormalized[0].first >> 6;
  if (tables == UnicodeTables::kCurrent) return NormalizeWithUtf8proc(text, form);
  std::string result;
  size_t begin = 0;
  for (size_t offset = 0; offset < text.size(); ++offset) {
    if (AsUnsignedBytes(text)[offset] < kLowestLeadByte) continue;
    int32_t code_point = 0;
    const auto length =
        utf8proc_iterate(AsUnsignedBytes(text) + offset, std::ssize(text) - offset, &code_point);
    if (!ContainsCodePoint(kNotNormalized, code_point)) continue;
    result.append(NormalizeWithUtf8proc(text.substr(begin, offset - begin), form))
        .append(text, offset, length);
    begin = offset + length;
  }
  return std::move(result) + NormalizeWithUtf8proc(text.substr(begin), form);
}

}  // namespace

size_t GetValidUtf8PrefixLength(std::string_view text) {
  size_t offset = 0;
  while (offset < text.size()) {
    int32_t code_point = 0;
    const auto length = IsAscii(text[offset])
                            ? 1
                            : utf8proc_iterate(AsUnsignedBytes(text) + offset,
                                               std::ssize(text) - offset, &code_point);
    if (length < 0) break;
    offset += length;
  }
  return offset;
}

bool IsUtf8(std::string_view text) { return text.empty() || simdjson::validate_utf8(text); }

std::string ReplaceInvalidUtf8(std::string_view text) {
  if (IsUtf8(text)) return std::string(text);
  std::string valid;
  for (size_t valid_bytes = GetValidUtf8PrefixLength(text); valid_bytes < text.size();
       valid_bytes = GetValidUtf8PrefixLength(text)) {
    valid.append(text, 0, valid_bytes).append("\xEF\xBF\xBD");
    text.remove_prefix(valid_bytes + 1);
  }
  valid += text;
  return valid;
}

size_t GetCompleteCharactersLength(std::string_view text) {
  for (size_t suffix_bytes = 1; suffix_bytes <= std::min<size_t>(3, text.size()); ++suffix_bytes) {
    if (static_cast<uint8_t>(text[text.size() - suffix_bytes]) >= 0xC0)
      return text.size() - suffix_bytes;
  }
  return text.size();
}

size_t GetFinalWhitespaceLength(std::string_view text) {
  if (text.empty()) return 0;
  const size_t length = IsAscii(text.back()) ? 1 : text.size() - GetCompleteCharactersLength(text);
  int32_t code_point = 0;
  // No whitespace character has four bytes, for which `length` is 0.
  if (length == 0) return 0;
  utf8proc_iterate(AsUnsignedBytes(text) + text.size() - length,
                   static_cast<utf8proc_ssize_t>(length), &code_point);
  const utf8proc_category_t category = utf8proc_category(code_point);
  const bool is_whitespace = (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
                             category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
                             category == UTF8PROC_CATEGORY_ZP;
  return is_whitespace ? length : 0;
}

std::string NormalizeNfc(std::string_view text, UnicodeTables tables) {
  return NormalizeWithTables(text, UTF8PROC_COMPOSE, tables);
}

std::string NormalizeNfd(std::string_view text, UnicodeTables tables) {
  return NormalizeWithTables(text, UTF8PROC_DECOMPOSE, tables);
}

void ForEachCodePoint(std::string_view text, const std::function<void(int32_t)>& visit) {
  while (!text.empty()) {
    int32_t code_point = 0;
    const auto length = utf8proc_iterate(AsUnsignedBytes(text), std::ssize(text), &code_point);
    CHECK_GT(length, 0) << "invalid UTF-8 at " << text.size() << " bytes before the end";
    visit(code_point);
    text.remove_prefix(length);
  }
}

std::string EncodeUtf8(int32_t code_point) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code_point, bytes.data())};
}

std::string EncodeLowerCase(int32_t code_point) {
  // U+0130, the dotted capital I, is the only letter whose lower case is two code points.
  return code_point == 0x130 ? "i\u0307" : EncodeUtf8(utf8proc_tolower(code_point));
}

}  // namespace baton
