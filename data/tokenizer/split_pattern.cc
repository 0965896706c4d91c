#include "data/tokenizer/split_pattern.h"

#include <algorithm>
#include <format>
#include <stdexcept>

#include "base/json/nesting_depth.h"
#include "base/strings.h"

namespace baton {
namespace {

// A recursive-descent parser. Each Read method consumes one construct and returns its translation.
class SplitPatternTranslator {
 public:
  static std::string Translate(std::string_view pattern) {
    SplitPatternTranslator translator(pattern);
    std::string result;
    while (!translator.remaining_.empty()) result += translator.ReadElement();
    return result;
  }

 private:
  // Oniguruma's \w inside a character class. Outside one, it also matches six Latin-1 numbers.
  static constexpr std::string_view kWordItems = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  static constexpr std::string_view kLatin1Numbers = R"(\xB2\xB3\xB9\xBC-\xBE)";

  explicit SplitPatternTranslator(std::string_view pattern)
      : pattern_(pattern), remaining_(pattern) {}

  [[noreturn]] void ThrowUnsupported(std::string_view construct) const {
    throw std::invalid_argument(std::format("{} in the Split pattern '{}'", construct, pattern_));
  }

  bool SkipPrefix(std::string_view prefix) {
    if (!remaining_.starts_with(prefix)) return false;
    remaining_.remove_prefix(prefix.size());
    return true;
  }

  std::string ReadBytes(size_t count) {
    if (count > remaining_.size()) ThrowUnsupported("an unterminated construct");
    std::string bytes(remaining_.substr(0, count));
    remaining_.remove_prefix(count);
    return bytes;
  }

  // Returns the text before `terminator`, and consumes both.
  std::string ReadUntil(char terminator) {
    std::string text = ReadBytes(remaining_.find(terminator));
    remaining_.remove_prefix(1);
    return text;
  }

  std::string ReadElement() {
    if (SkipPrefix("\\w")) return std::format("[{}{}]", kWordItems, kLatin1Numbers);
    if (SkipPrefix("\\W")) return std::format("[^{}{}]", kWordItems, kLatin1Numbers);
    if (SkipPrefix("\\")) return ReadEscape();
    if (SkipPrefix("(")) return ReadGroupStart();
    if (SkipPrefix("{")) return ReadInterval();
    if (SkipPrefix(".")) return R"([^\n])";
    if (SkipPrefix("$")) return R"((?=\n|\z))";
    if (SkipPrefix("^")) ThrowUnsupported("the anchor ^");
    if (!SkipPrefix("[")) return ReadBytes(1);
    const std::string set = ReadClass(0);
    return set.starts_with('[') ? set : std::format("(?[{}])", set);
  }

  // Call after consuming the backslash.
  std::string ReadEscape() {
    const char letter = ReadBytes(1)[0];
    if ((letter == 'p' || letter == 'P') && SkipPrefix("{")) {
      const bool is_negated = (letter == 'P') != SkipPrefix("^");
      const std::string name = ReadUntil('}');
      const bool is_category = name.size() <= 2 && name.find_first_of("CLMNPSZ") == 0;
      const bool is_binary = name == "Alphabetic" || name == "White_Space";
      // Without "sc:", PCRE2 reads a script's name as its Script_Extensions property.
      return std::format("\\{}{{{}{}}}", is_negated ? 'P' : 'p',
                         is_category || is_binary ? "" : "sc:", name);
    }
    if (letter == 'u') return std::format("\\x{{{}}}", ReadBytes(4));
    if (letter == 'x' && SkipPrefix("{")) return std::format("\\x{{{}}}", ReadUntil('}'));
    // From \x80 on, Oniguruma reads a byte of UTF-8 and PCRE2 a code point.
    if (letter == 'x' && remaining_.find_first_of("01234567") == 0) return "\\x";
    if ((IsLetter(letter) || IsDigit(letter)) && !std::string_view("dDsSfnrt").contains(letter)) {
      ThrowUnsupported(std::format("the escape \\{}", letter));
    }
    return {'\\', letter};
  }

  // Call after consuming the opening parenthesis.
  std::string ReadGroupStart() {
    for (const char* kind : {"?:", "?=", "?!", "?>"}) {
      if (SkipPrefix(kind)) return std::format("({}", kind);
    }
    if (SkipPrefix("?i:")) return ReadCaselessGroup();
    if (remaining_.starts_with("?<=") || remaining_.starts_with("?<!"))
      ThrowUnsupported("look-behind");
    if (remaining_.find_first_of("?*") == 0)
      ThrowUnsupported(std::format("the group ({}", remaining_.substr(0, 2)));
    return "(";
  }

  // Accepts only ASCII alternatives: Oniguruma also folds the case of properties, and matches "ss"
  // or "fi" against a single character.
  std::string ReadCaselessGroup() {
    const std::string body = ReadUntil(')');
    const std::string lower = ToLower(body);
    bool is_simple = lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz'|[]") == std::string::npos;
    for (const char* pair : {"ss", "st", "ff", "fi", "fl", "[["}) {
      is_simple = is_simple && !lower.contains(pair);
    }
    if (!is_simple) ThrowUnsupported(std::format("the case-insensitive group (?i:{}", body));
    return std::format("(?i:{})", body);
  }

  // Reads a {min,max} quantifier. Call after consuming the opening brace.
  std::string ReadInterval() {
    const std::string bounds = ReadUntil('}');
    const auto comma_count = std::ranges::count(bounds, ',');
    const auto digit_count = std::ranges::count_if(bounds, IsDigit);
    if (digit_count == 0 || comma_count > 1 || digit_count + comma_count != std::ssize(bounds)) {
      ThrowUnsupported(std::format("the quantifier {{{}}}", bounds));
    }
    // Oniguruma reads these suffixes as a second quantifier, not as possessive and lazy.
    if (remaining_.starts_with('+') || (comma_count == 0 && remaining_.starts_with('?'))) {
      ThrowUnsupported(std::format("the quantifier {{{}}}{}", bounds, remaining_[0]));
    }
    return std::format("{{{}{}}}", bounds.starts_with(',') ? "0" : "", bounds);
  }

  // Call after consuming the opening bracket. Returns a plain class or, for nested classes and
  // intersections, a parenthesized expression for PCRE2's extended class (?[...]).
  std::string ReadClass(int depth) {
    if (depth > kMaxNestingDepth)
      ThrowUnsupported(std::format("nesting deeper than the limit of {}", kMaxNestingDepth));
    const bool is_negated = SkipPrefix("^");
    if (remaining_.starts_with(':')) ThrowUnsupported("a POSIX class");
    if (remaining_.starts_with(']')) ThrowUnsupported("an unescaped ] at the start of a class");
    const std::string items = ReadClassItems();
    if (SkipPrefix("]")) return std::format("[{}{}]", is_negated ? "^" : "", items);
    std::string expression = ReadUnion(items, depth);
    while (SkipPrefix("&&")) expression += "&" + ReadUnion(ReadClassItems(), depth);
    remaining_.remove_prefix(1);
    return std::format("({}({}))", is_negated ? "!" : "", expression);
  }

  // Reads up to "&&" or "]". `items` are the leading items, which have already been consumed.
  std::string ReadUnion(std::string items, int depth) {
    std::string operands;
    while (true) {
      if (!items.empty()) operands += std::format("+[{}]", items);
      if (!SkipPrefix("[")) break;
      operands += "+" + ReadClass(depth + 1);
      items = ReadClassItems();
    }
    if (operands.empty()) ThrowUnsupported("an empty operand of &&");
    return std::format("({})", operands.substr(1));
  }

  // Reads characters, ranges and escapes up to "[", "]" or "&&".
  std::string ReadClassItems() {
    std::string items;
    while (remaining_.find_first_of("[]") != 0 && !remaining_.starts_with("&&")) {
      if (SkipPrefix("\\w")) {
        items += kWordItems;
      } else if (SkipPrefix("\\")) {
        items += ReadEscape();
      } else {
        // An extended class ignores unescaped white space.
        if (remaining_.find_first_of("^ \t") == 0) items += '\\';
        items += ReadBytes(1);
      }
    }
    return items;
  }

  std::string_view pattern_;
  std::string_view remaining_;
};

}  // namespace

std::string TranslateSplitPattern(std::string_view pattern) {
  return SplitPatternTranslator::Translate(pattern);
}

}  // namespace baton
