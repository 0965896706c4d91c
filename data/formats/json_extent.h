// Finds the end of a JSON object by matching braces.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace baton {

struct JsonExtent {
  size_t size = 0;              // Through the closing brace, or through the byte with the problem.
  bool has_non_finite = false;  // There is an 'N' or an 'I' outside the strings.
  std::string problem;          // Why the object cannot be valid, or empty.
};

// `bytes` must start with '{'. Returns std::nullopt if more bytes are needed.
std::optional<JsonExtent> FindJsonExtent(std::string_view bytes);

// Returns `object` with null for each NaN and Infinity, which Python writes but JSON forbids.
std::string ReplaceNonFinite(std::string_view object);

}  // namespace baton
