#include "data/formats/json_extent.h"

#include <algorithm>
#include <format>

#include "base/json/nesting_depth.h"
#include "base/strings.h"

namespace baton {
namespace {

// Returns the offset of the quote that closes the string at `begin`, or else of the line break that
// comes first, or else bytes.size(). Strings are most of a corpus, so this uses memchr().
size_t FindStringEnd(std::string_view bytes, size_t begin) {
  for (size_t offset = begin + 1;;) {
    const size_t quote = std::min(bytes.find('"', offset), bytes.size());
    const size_t end = std::min(bytes.substr(0, quote).find('\n', offset), quote);
    if (end < quote || end == bytes.size()) return end;
    const size_t backslash_count = quote - 1 - bytes.find_last_not_of('\\', quote - 1);
    if (backslash_count % 2 == 0) return quote;
    offset = quote + 1;
  }
}

}  // namespace

std::optional<JsonExtent> FindJsonExtent(std::string_view bytes) {
  JsonExtent extent;
  int64_t brace_depth = 0, depth = 0;
  char previous = '[';  // The last character other than whitespace.
  for (size_t offset = 0; offset < bytes.size(); ++offset) {
    const char c = bytes[offset];
    if (IsSpace(c)) continue;
    if (c == '"') {
      offset = FindStringEnd(bytes, offset);
      if (offset == bytes.size()) break;
      if (bytes[offset] == '\n') extent.problem = "a string has no closing quote on its line";
    } else if (c == '{' && previous != ':' && previous != ',' && previous != '[') {
      extent.problem = "the record has no closing brace before the next object";
    } else if (c == '{' || c == '[') {
      brace_depth += c == '{' ? 1 : 0;
      if (++depth > kMaxNestingDepth)
        extent.problem = std::format("it nests deeper than the limit of {}", kMaxNestingDepth);
    } else if (c == '}' || c == ']') {
      brace_depth -= c == '}' ? 1 : 0;
      if (--depth < brace_depth) extent.problem = "it has a ] that closes no list";
    } else if (c == 'N' || c == 'I') {
      extent.has_non_finite = true;
    }
    previous = c;
    if (brace_depth == 0 || !extent.problem.empty()) {
      extent.size = offset + 1;
      return extent;
    }
  }
  return std::nullopt;
}

std::string ReplaceNonFinite(std::string_view object) {
  std::string result;
  for (size_t offset = 0; offset < object.size();) {
    const size_t end = object[offset] == '"' ? FindStringEnd(object, offset) + 1 : offset + 1;
    result += object.substr(offset, end - offset);
    offset = end;
    for (const std::string_view literal : {"NaN", "-Infinity", "Infinity"}) {
      if (result.ends_with(literal))
        result.replace(result.size() - literal.size(), literal.size(), "null");
    }
  }
  return result;
}

}  // namespace baton
