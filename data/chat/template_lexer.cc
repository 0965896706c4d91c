#include "data/chat/template_lexer.h"

#include <algorithm>
#include <charconv>

#include "base/strings.h"
#include "data/chat/whitespace.h"
#include "data/formats/unicode.h"

namespace baton {
namespace {

// Removes `prefix` from `text` and returns true, if `text` starts with it.
bool ConsumePrefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

int GetBracketDepthChange(std::string_view token) {
  if (token == "(" || token == "[" || token == "{") return 1;
  return token == ")" || token == "]" || token == "}" ? -1 : 0;
}

// Consumes what follows a backslash in a string literal, and returns its value as Python does.
std::optional<std::string> ConsumeEscape(std::string_view& text) {
  constexpr std::string_view kNames = "abfnrtv\\'\"", kValues = "\a\b\f\n\r\t\v\\'\"";
  if (text.empty()) return std::nullopt;
  const char name = text[0];
  text.remove_prefix(1);
  if (name == '\n') return "";
  if (kNames.contains(name)) return std::string{kValues[kNames.find(name)]};
  if (name == 'N' || IsDigit(name) || (name & 0x80) != 0) return std::nullopt;
  if (name != 'x' && name != 'u')
    return name == 'U' ? std::nullopt : std::optional(std::string{'\\', name});
  const std::string digits(text.substr(0, name == 'x' ? 2 : 4));
  uint16_t code_point = 0;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, code_point, 16).ptr != end) return std::nullopt;
  if (code_point >= 0xD800 && code_point < 0xE000) return std::nullopt;  // A surrogate.
  text.remove_prefix(digits.size());
  return EncodeUtf8(code_point);
}

// Consumes the token at the start of the non-empty `text`.
std::optional<TemplateToken> ConsumeToken(std::string_view& text) {
  if (text[0] == '"' || text[0] == '\'') {
    const std::string_view quote = text.substr(0, 1);
    TemplateToken token{kStringMarker};
    for (text.remove_prefix(1); !ConsumePrefix(text, quote);) {
      if (text.empty()) return std::nullopt;
      if (!ConsumePrefix(text, "\\")) {
        token += text[0];
        text.remove_prefix(1);
      } else if (const std::optional<std::string> value = ConsumeEscape(text)) {
        token += *value;
      } else {
        return std::nullopt;
      }
    }
    return token;
  }
  const auto is_word_character = [](char c) { return IsLetter(c) || IsDigit(c) || c == '_'; };
  auto size = std::ranges::find_if_not(text, is_word_character) - text.begin();
  if (size == 0)
    size = std::string_view("=!<>").contains(text[0]) && text.substr(1, 1) == "=" ? 2 : 1;
  TemplateToken token(text.substr(0, size));
  text.remove_prefix(size);
  return token;
}

// Consumes the tokens of a tag up to `closer`, which may have a whitespace control sign before it.
std::optional<std::vector<TemplateToken>> ConsumeTokens(std::string_view& text,
                                                        std::string_view closer) {
  std::vector<TemplateToken> tokens;
  for (int depth = 0; !(text = StripLeft(text)).empty();) {
    const bool has_sign = text[0] == '-' || (text[0] == '+' && closer == "%}");
    if (depth == 0 && text.substr(has_sign ? 1 : 0).starts_with(closer)) return tokens;
    const std::optional<TemplateToken> token = ConsumeToken(text);
    if (!token) break;
    depth += GetBracketDepthChange(*token);
    tokens.push_back(*token);
    for (const std::string key : {"role", "content", "tool_calls"}) {
      const std::vector<TemplateToken> subscript = {"[", kStringMarker + key, "]"};
      if (tokens.size() < 3 || !std::ranges::equal(std::span(tokens).last(3), subscript)) continue;
      tokens.resize(tokens.size() - 3);
      tokens.insert(tokens.end(), {".", key});
    }
  }
  return std::nullopt;
}

// Returns the offset of the first "{{", "{%" or "{#", or the size of `text`.
size_t FindTagStart(std::string_view text) {
  size_t offset = text.find('{');
  while (offset < text.size() - 1 && !std::string_view("{%#").contains(text[offset + 1]))
    offset = text.find('{', offset + 1);
  return offset < text.size() - 1 ? offset : text.size();
}

std::string NormalizeNewlines(std::string_view text) {
  std::string normalized;
  for (char previous = 0; const char c : text) {
    if (c != '\n' || previous != '\r') normalized += c == '\r' ? '\n' : c;
    previous = c;
  }
  if (normalized.ends_with('\n')) normalized.pop_back();
  return normalized;
}

}  // namespace

std::optional<std::vector<TemplateTag>> LexTemplate(std::string_view source) {
  const std::string normalized = NormalizeNewlines(source);
  std::vector<TemplateTag> tags;
  for (std::string_view text = normalized; !text.empty();) {
    const bool starts_line =
        text.size() == normalized.size() || normalized[normalized.size() - text.size() - 1] == '\n';
    std::string_view plain_text = text.substr(0, FindTagStart(text));
    const std::string_view opener = text.substr(plain_text.size(), 2);
    text.remove_prefix(plain_text.size() + opener.size());
    const bool is_output = opener == "{{";
    if (ConsumePrefix(text, "-")) {
      plain_text = StripRight(plain_text);
    } else if (!ConsumePrefix(text, "+") && !is_output && !opener.empty()) {
      const size_t line_offset = plain_text.rfind('\n') + 1;
      if ((line_offset > 0 || starts_line) && StripLeft(plain_text.substr(line_offset)).empty())
        plain_text = plain_text.substr(0, line_offset);
    }
    if (!plain_text.empty()) tags.push_back({true, {kStringMarker + std::string(plain_text)}});
    if (opener.empty()) break;

    if (opener == "{#") {
      const size_t end = text.find("#}");
      if (end == std::string_view::npos) return std::nullopt;
      text.remove_prefix(end > 0 && (text[end - 1] == '-' || text[end - 1] == '+') ? end - 1 : end);
    } else {
      const auto tokens = ConsumeTokens(text, is_output ? "}}" : "%}");
      if (!tokens || tokens->empty() || tokens->front() == "raw") return std::nullopt;
      tags.push_back({is_output, *tokens});
    }
    const char sign = text[0];
    text.remove_prefix(sign == '-' || sign == '+' ? 3 : 2);
    if (sign == '-') text = StripLeft(text);
    if (sign != '+' && !is_output) ConsumePrefix(text, "\n");
  }
  return tags;
}

std::vector<TemplateTokens> SplitTokens(TemplateTokens tokens, std::string_view separator) {
  std::vector<TemplateTokens> parts;
  size_t begin = 0;
  int depth = 0;
  for (size_t index = 0; index < tokens.size(); ++index) {
    depth += GetBracketDepthChange(tokens[index]);
    if (depth != 0 || tokens[index] != separator) continue;
    parts.push_back(tokens.subspan(begin, index - begin));
    begin = index + 1;
  }
  parts.push_back(tokens.subspan(begin));
  return parts;
}

}  // namespace baton
