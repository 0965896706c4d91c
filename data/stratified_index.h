// A deterministic order in which any number of samples covers a sorted list evenly.
#pragma once

#include <cstdint>

namespace baton {

// Returns element `index` of a permutation of [0, count) that repeats with period `count`, and
// whose every prefix is spread evenly over the range. For count = 10: 5 2 9 6 3 0 7 4 1 8.
int64_t GetStratifiedIndex(int64_t count, int64_t index);

}  // namespace baton
