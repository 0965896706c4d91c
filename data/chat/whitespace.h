// Python's str.strip(), which Jinja uses for its filter `trim` and for whitespace control.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace baton {

// These remove the characters for which Python's str.isspace() is true from UTF-8 `text`.
std::string_view StripLeft(std::string_view text);
std::string_view StripRight(std::string_view text);
inline std::string_view Strip(std::string_view text) { return StripRight(StripLeft(text)); }

// Returns a reader of the stripped text that `read` returns in blocks of complete characters. For
// both, an empty block is the end. `read` must outlive the result.
std::function<std::string()> MakeStrippingReader(const std::function<std::string()>& read);

}  // namespace baton
