// The context lengths of the story and needle tasks, which fill any length with noise.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>

#include "base/random.h"

namespace baton {

// Returns a context length with which a sample ends in the last of its segments: at a random
// offset, or with a fixed `margin`. The sample has at least `required_tokens` input tokens, of
// which `tail_token_count` follow the context.
inline int64_t DrawContextLength(int64_t required_tokens, int64_t tail_token_count,
                                 std::optional<int64_t> margin, int64_t segment_length,
                                 int64_t segment_count, Rng& rng) {
  const int64_t capacity = segment_count * segment_length;
  if (margin) return capacity - std::max(tail_token_count, *margin);
  return rng.NextInt(std::max(capacity - segment_length + 1, required_tokens), capacity) -
         tail_token_count;
}

// Offsets `length` by up to half a segment either way, so that questions fall at every position in
// a segment. The offsets are a low-discrepancy sequence in `index` that starts at 0 and is
// uncorrelated with the order of the items. The result is at least `min_length` if `length` is.
inline int64_t GetEvalContextLength(int64_t length, int64_t min_length, int64_t segment_length,
                                    int64_t index) {
  if (segment_length == 0 || length < segment_length) return length;
  const double fraction = std::fmod(0.5 + index * std::numbers::sqrt2, 1.0);
  const int64_t context_length =
      length - segment_length / 2 + static_cast<int64_t>(fraction * segment_length);
  return context_length >= min_length ? context_length : context_length + segment_length;
}

}  // namespace baton
