// Helpers for the tests of data/.
#pragma once

#include <string>
#include <string_view>

#include "base/random.h"
#include "data/tokenizer/bpe_trainer.h"
#include "data/tokenizer/tokenizer.h"
#include "tests/support/files.h"

namespace baton::test {

// Returns a tokenizer in which each byte is the token with that id, so lengths are easy to count.
inline Tokenizer MakeByteTokenizer() { return BpeTrainer().Train(258); }

// Returns `text` with a BOM and CRLF line endings, as a Windows editor saves it.
inline std::string AddBomAndCrlf(std::string_view text) {
  std::string converted = "\xEF\xBB\xBF";
  for (const char c : text) converted += c == '\n' ? "\r\n" : std::string(1, c);
  return converted;
}

// Returns `text` after one to three random edits that insert characters of `alphabet`.
inline std::string MutateText(std::string text, std::string_view alphabet, Rng& rng) {
  for (int64_t edit_count = rng.NextInt(1, 3); edit_count > 0; --edit_count) {
    text.replace(rng.NextIndex(std::ssize(text)), rng.NextIndex(3), rng.NextIndex(2),
                 alphabet[rng.NextIndex(std::ssize(alphabet))]);
  }
  return text;
}

}  // namespace baton::test
