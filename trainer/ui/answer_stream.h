// Converts a growing answer to increments that can be printed at once.
#pragma once

#include <string>
#include <string_view>

namespace baton {

// The increments of one answer concatenate to its final text, with invalid UTF-8 replaced by U+FFFD
// and control characters by spaces. Each increment is valid UTF-8.
class AnswerStream {
 public:
  // With `is_single_line`, line breaks and tabs become spaces too.
  explicit AnswerStream(bool is_single_line) : is_single_line_(is_single_line) {}

  // Returns the printable part of `text` that no earlier call has returned. `text` is the whole
  // answer so far, and unless `is_final` it may end within a character.
  std::string TakeIncrement(std::string_view text, bool is_final);

  bool has_output() const { return output_size_ > 0; }

 private:
  bool is_single_line_;
  size_t output_size_ = 0;
};

}  // namespace baton
