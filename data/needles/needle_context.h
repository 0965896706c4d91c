// Builds a needle task's context by inserting facts (F) between the units of a haystack (h):
//
//   header  ..h h F1 h h h F2 F3 h h..
//
// The deciding fact can start at any token, because the haystack is shifted until one of its units
// ends there. The haystack's first and last units may therefore be incomplete.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/random.h"
#include "data/needles/haystack.h"
#include "data/options.h"
#include "data/sample.h"

namespace baton {

// The tokens of a context, other than the haystack.
struct NeedleFacts {
  int64_t CountTokens() const;

  std::vector<int32_t> header;
  // The facts of each chain. The deciding fact is the last of the first chain.
  std::vector<std::vector<std::vector<int32_t>>> chains;
};

// The tokens of a haystack that a context contains: `token_count` of them, from an offset that is
// `min_offset` or exceeds it by less than one unit.
struct HaystackSlice {
  std::shared_ptr<const Haystack> haystack;
  int64_t min_offset = 0;
  int64_t token_count = 0;
};

struct NeedleContext {
  Sample sample;
  int64_t deciding_fact_index = 0;  // In sample.fact_ranges().
};

// Returns a fraction in (0, 1). Indices 5k to 5k + 4 have one in each fifth, and successive k
// spread them evenly within the fifths.
double GetStratifiedDepth(int64_t index);

// All facts are within `fact_range` of the slice. Each chain's last fact is uniform in that range,
// and its other facts are uniform before it. If `depth` is set, the deciding fact instead starts as
// close as possible to that fraction of `fact_range`, measured over the whole context.
NeedleContext BuildNeedleContext(const NeedleFacts& facts, const HaystackSlice& slice,
                                 FractionRange fact_range, std::optional<double> depth, Rng& rng);

}  // namespace baton
