// Splits a Jinja template into tags and tokens, with transformers' settings (trim_blocks and
// lstrip_blocks). Comments, quoting styles and insignificant whitespace leave no trace:
//
//   Hi {{- m['role'] }}   ->   output["Hi]  output[m . role]
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// A name, a number or an operator; or kStringMarker and the value of a string literal.
using TemplateToken = std::string;
using TemplateTokens = std::span<const TemplateToken>;
inline constexpr char kStringMarker = '"';

struct TemplateTag {
  bool is_output = false;             // {{ ... }} or plain text, as opposed to {% ... %}.
  std::vector<TemplateToken> tokens;  // Never empty.

  bool IsStatement(std::string_view keyword) const { return !is_output && tokens[0] == keyword; }
};

// Returns std::nullopt for a malformed template, and for {% raw %} and rare string escapes.
std::optional<std::vector<TemplateTag>> LexTemplate(std::string_view text);

// Splits `tokens` at each `separator` that is outside all brackets.
std::vector<TemplateTokens> SplitTokens(TemplateTokens tokens, std::string_view separator);

}  // namespace baton
