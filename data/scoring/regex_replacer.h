// Replaces the matches of a fixed regular expression in UTF-8 text.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace baton {

class RegexReplacer {
 public:
  // `pattern` must be valid in PCRE2's syntax. `replacement` is literal text.
  RegexReplacer(std::string_view pattern, std::string replacement);

  // `text` must be valid UTF-8. Thread-safe.
  std::string ReplaceAll(const std::string& text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  std::string replacement_;
};

}  // namespace baton
