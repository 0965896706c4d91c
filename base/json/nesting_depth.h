// The maximum nesting depth of the JSON and pickle data that Baton reads.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace baton {

inline constexpr int kMaxNestingDepth = 32;

// Returns true if the text `json` nests deeper than kMaxNestingDepth. Test this before parsing,
// since copying, comparing and printing a value all recurse. The parser's callback could track the
// depth, but makes parsing quadratic in an object's size.
constexpr bool IsJsonNestedTooDeeply(std::string_view json) {
  int64_t depth = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '\\') ++i;
    if (c == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kMaxNestingDepth) return true;
  }
  return false;
}

// Throws a UserError whose message starts with `subject` if `json` is nested too deeply.
inline void CheckJsonNestingDepth(std::string_view json, std::string_view subject) {
  if (IsJsonNestedTooDeeply(json))
    throw UserError("{} nests deeper than the limit of {}", subject, kMaxNestingDepth);
}

}  // namespace baton
