// Draws a token from a distribution that is truncated as by transformers' TopPLogitsWarper.
#pragma once

#include <cstdint>
#include <span>

#include "base/random.h"

namespace baton {

// Returns a token id in proportion to `weights`, among the fewest most probable tokens that have at
// least `top_p` of the total weight. Of two equal weights, the lower id counts as more probable.
// Requires finite, non-negative `weights` with a positive sum, and `top_p` in (0, 1]. The expected
// time is linear in the vocabulary size.
int32_t SampleNucleus(std::span<const double> weights, double top_p, Rng& rng);

}  // namespace baton
