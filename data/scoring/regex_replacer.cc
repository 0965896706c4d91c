#include "data/scoring/regex_replacer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <utility>

#include "base/logging.h"

namespace baton {

RegexReplacer::RegexReplacer(std::string_view pattern, std::string replacement)
    : replacement_(std::move(replacement)) {
  int error_code = 0;
  PCRE2_SIZE error_offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF,
                            &error_code, &error_offset, nullptr),
              pcre2_code_free);
  CHECK(code_ != nullptr) << "PCRE2 error " << error_code << " at offset " << error_offset << " of "
                          << pattern;
}

std::string RegexReplacer::ReplaceAll(const std::string& text) const {
  std::string result;
  PCRE2_SIZE length = text.size() + 1;  // With the terminating zero.
  int status = PCRE2_ERROR_NOMEMORY;
  // A call whose buffer is too small sets `length` to the required size.
  for (int attempt = 0; attempt < 2 && status == PCRE2_ERROR_NOMEMORY; ++attempt) {
    result.resize(length);
    status = pcre2_substitute(
        code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
        PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_LITERAL | PCRE2_SUBSTITUTE_OVERFLOW_LENGTH,
        nullptr, nullptr, reinterpret_cast<PCRE2_SPTR>(replacement_.data()), replacement_.size(),
        reinterpret_cast<PCRE2_UCHAR*>(result.data()), &length);
  }
  CHECK_GE(status, 0) << "PCRE2 cannot replace matches in a text of " << text.size() << " bytes";
  result.resize(length);
  return result;
}

}  // namespace baton
