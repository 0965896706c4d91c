// The filler text of the needle tasks. No haystack's memory use grows with its length.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "data/corpus/corpus.h"
#include "data/needles/needle_list.h"
#include "data/sample.h"
#include "data/tokenizer/tokenizer.h"

namespace baton {

// The line of HaystackKind::kRepeat.
inline constexpr std::string_view kRepeatedLine =
    "The tide comes in. The tide goes out. A gull flies by. The sand is wet. So the day passes.\n";
// No tokenizer encodes a needle's line in fewer tokens.
inline constexpr int64_t kMinNeedleTokens = 12;

// A sequence of units, between which facts can be inserted: sentences that start with a space, or
// lines that end with a line feed.
class Haystack : public TokenSource {
 public:
  // Returns the unit that contains token `offset`. Offsets past size() wrap around, as in a Sample.
  virtual TokenRange FindUnit(int64_t offset) const = 0;
};

std::shared_ptr<const Haystack> MakeRepeatHaystack(const Tokenizer& tokenizer);
std::shared_ptr<const Haystack> MakeCorpusHaystack(std::shared_ptr<const Corpus> corpus);
// Returns the lines of `needles` from `first_index`, and enough of them that `token_count` tokens
// can be read from any offset up to the length of a line among them, without wrapping around.
std::shared_ptr<const Haystack> MakeNeedleHaystack(NeedleList needles, int64_t first_index,
                                                   int64_t token_count, Tokenizer tokenizer);

}  // namespace baton
