#include "trainer/ui/answer_stream.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/text_bytes.h"
#include "data/formats/unicode.h"

namespace baton {

std::string AnswerStream::TakeIncrement(std::string_view text, bool is_final) {
  const size_t complete_size = GetCompleteCharactersLength(text);
  const bool ends_within_character =
      !is_final && !IsUtf8(text.substr(complete_size)) && static_cast<uint8_t>(text.back()) >= 0x80;
  std::string output =
      ReplaceInvalidUtf8(ends_within_character ? text.substr(0, complete_size) : text);
  // The incomplete character can be whitespace, which a trimmed answer loses with that before it.
  while (ends_within_character && GetFinalWhitespaceLength(output) > 0)
    output.resize(output.size() - GetFinalWhitespaceLength(output));
  output = RemoveControlCharacters(output);
  if (is_single_line_)
    std::ranges::replace_if(output, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  if (output.size() <= output_size_) return "";
  return output.substr(std::exchange(output_size_, output.size()));
}

}  // namespace baton
