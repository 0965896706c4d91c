// A compiled pattern of a pre-tokenizer.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace baton {

class SplitRegex {
 public:
  // `pattern` has PCRE2's syntax. A zero-width match ends a range if `splits_at_empty_matches`, and
  // is otherwise ignored. Throws std::invalid_argument for a malformed pattern or one with
  // look-behind.
  SplitRegex(std::string_view pattern, bool splits_at_empty_matches);

  // Partitions the valid UTF-8 text[begin, text.size()) into the matches and the ranges between
  // them, and calls visit(begin, end) for each non-empty one.
  void ForEachRange(std::string_view text, size_t begin,
                    const std::function<void(size_t, size_t)>& visit) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  uint32_t match_options_;
};

}  // namespace baton
