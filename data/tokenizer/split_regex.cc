#include "data/tokenizer/split_regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <format>
#include <stdexcept>
#include <string>

#include "base/error.h"

namespace baton {
namespace {

// Replaces \s and \S with the White_Space property: PCRE2's \s also matches U+180E, which Unicode
// and `tokenizers` do not count as whitespace.
std::string RewriteWhitespaceClasses(std::string_view pattern) {
  std::string out;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view next = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    out += next == "\\s" ? "\\p{White_Space}" : next == "\\S" ? "\\P{White_Space}" : next;
    i += next.size() - 1;
  }
  return out;
}

std::shared_ptr<pcre2_code> CompilePattern(std::string_view pattern) {
  const std::string source = RewriteWhitespaceClasses(pattern);
  int error = 0;
  size_t offset = 0;
  std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) throw std::invalid_argument(std::format("the pattern '{}'", pattern));
  // Streaming resumes at the start of a word, when the preceding text has been discarded.
  uint32_t max_lookbehind = 0;
  pcre2_pattern_info(code.get(), PCRE2_INFO_MAXLOOKBEHIND, &max_lookbehind);
  if (max_lookbehind > 0) throw std::invalid_argument(std::format("look-behind in '{}'", pattern));
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return code;
}

}  // namespace

SplitRegex::SplitRegex(std::string_view pattern, bool splits_at_empty_matches)
    : code_(CompilePattern(pattern)),
      match_options_(PCRE2_NO_UTF_CHECK | (splits_at_empty_matches ? 0 : PCRE2_NOTEMPTY)) {}

void SplitRegex::ForEachRange(std::string_view text, size_t begin,
                              const std::function<void(size_t, size_t)>& visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const size_t* match_offsets = pcre2_get_ovector_pointer(match.get());
  const auto* subject = reinterpret_cast<PCRE2_SPTR>(text.data());
  const size_t end = text.size();
  for (size_t offset = begin; offset < end;) {
    const int status =
        pcre2_match(code_.get(), subject, end, offset, match_options_, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) {
      throw UserError(
          "the tokenizer's Split pattern exceeds PCRE2's limit of {} on a long run of similar "
          "characters",
          status == PCRE2_ERROR_JIT_STACKLIMIT ? "32 KiB of stack"
                                               : "10 million backtracking steps");
    }
    if (begin < match_offsets[0]) visit(begin, match_offsets[0]);
    offset = begin = match_offsets[1];
    if (match_offsets[0] < match_offsets[1]) {
      visit(match_offsets[0], match_offsets[1]);
      continue;
    }
    // After a zero-width match, the search continues at the next character.
    ++offset;
    while (offset < end && (subject[offset] & 0xC0) == 0x80) ++offset;
  }
  if (begin < end) visit(begin, end);
}

}  // namespace baton
