// String utilities: ASCII classification, splitting, parsing, hashing, and the formatting that
// std::format lacks. Nothing here depends on the locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <format>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/random.h"

namespace baton {

constexpr bool IsSpace(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
constexpr bool IsDigit(char c) { return c >= '0' && c <= '9'; }
constexpr bool IsUpper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool IsLetter(char c) { return IsUpper(c) || (c >= 'a' && c <= 'z'); }

// Returns `text` without leading and trailing ASCII whitespace.
constexpr std::string_view Trim(std::string_view text) {
  while (!text.empty() && IsSpace(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsSpace(text.back())) text.remove_suffix(1);
  return text;
}

// Converts ASCII letters to lower case and leaves all other bytes unchanged.
inline std::string ToLower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = IsUpper(c) ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

// Returns `count` and `noun`, pluralized with an "s": "1 rank", "2 ranks".
inline std::string FormatCount(int64_t count, std::string_view noun) {
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : "s");
}

// Splits `text` at each `separator` and keeps empty parts: "a,,b" gives {"a", "", "b"}, and ""
// gives {""}. The parts point into `text`.
inline std::vector<std::string_view> SplitString(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    parts.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

// Returns a 64-bit hash of `text` that, unlike std::hash, is the same on every platform. Pass an
// earlier result as `hash` to chain several strings. Seeds and data splits depend on the values.
constexpr uint64_t HashText(std::string_view text, uint64_t hash = 0) {
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return DeriveSeed(hash, text.size());
}

// Parses all of `text` as one number. Returns std::nullopt if it is malformed or out of range.
template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(end - text.size(), end, number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

// Formats `value` as "{}" does, except that a float is in fixed notation from 1e-4 to below 1e16
// (1e7 for fp32), as in Python: 0.0001 and 100000, not 1e-04 and 1e+05. Stored configs, trial names
// and digests depend on this form, so never format a float with a plain "{}".
template <typename Value>
std::string FormatValue(const Value& value) {
  if constexpr (std::floating_point<Value>) {
    const Value magnitude = std::abs(value);
    const Value limit = std::same_as<Value, float> ? 1e7 : 1e16;
    const bool is_fixed = value == 0 || (magnitude >= Value(1e-4) && magnitude < limit);
    char buffer[32];
    const auto notation = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
    return {buffer, std::to_chars(buffer, std::end(buffer), value, notation).ptr};
  } else {
    return std::format("{}", value);
  }
}

// Formats each element with FormatValue() and puts `separator` between them.
template <std::ranges::input_range Range>
std::string JoinStrings(Range&& elements, std::string_view separator) {
  std::string joined;
  bool is_first = true;
  for (const auto& element : elements) {
    if (!std::exchange(is_first, false)) joined += separator;
    joined += FormatValue(element);
  }
  return joined;
}

}  // namespace baton
