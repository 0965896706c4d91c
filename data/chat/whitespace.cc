#include "data/chat/whitespace.h"

#include <algorithm>
#include <array>
#include <utility>

namespace baton {
namespace {

constexpr auto kPythonSpaces = std::to_array<std::string_view>(
    {" ",      "\n",     "\t",     "\r",     "\v",     "\f",     "\x1c",   "\x1d",
     "\x1e",   "\x1f",   "\u0085", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002",
     "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008", "\u2009", "\u200a",
     "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"});

// Returns the size of the first whitespace character that satisfies `is_present`, or 0.
size_t FindSpaceSize(auto is_present) {
  const auto match = std::ranges::find_if(kPythonSpaces, is_present);
  return match == kPythonSpaces.end() ? 0 : match->size();
}

}  // namespace

std::string_view StripLeft(std::string_view text) {
  const auto is_prefix = [&](std::string_view space) { return text.starts_with(space); };
  while (const size_t size = FindSpaceSize(is_prefix)) text.remove_prefix(size);
  return text;
}

std::string_view StripRight(std::string_view text) {
  const auto is_suffix = [&](std::string_view space) { return text.ends_with(space); };
  while (const size_t size = FindSpaceSize(is_suffix)) text.remove_suffix(size);
  return text;
}

std::function<std::string()> MakeStrippingReader(const std::function<std::string()>& read) {
  return [&read, is_at_start = true, pending_spaces = std::string()] mutable {
    for (std::string block = read(); !block.empty(); block = read()) {
      const std::string_view text = is_at_start ? StripLeft(block) : block;
      const std::string_view body = StripRight(text);
      if (body.empty()) {
        pending_spaces += text;
        continue;
      }
      is_at_start = false;
      return std::exchange(pending_spaces, text.substr(body.size())).append(body);
    }
    return std::string();
  };
}

}  // namespace baton
