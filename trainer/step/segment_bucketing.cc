#include "trainer/step/segment_bucketing.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"

namespace baton {
namespace {

// Rounds up to one of four sizes per power of two, and by less than `segment_length`.
int64_t RoundUpToBucket(int64_t count, int64_t segment_length) {
  constexpr int64_t kMinStep = 16;
  const auto relative_step = static_cast<int64_t>(std::bit_ceil<uint64_t>(count) / 8);
  const int64_t step = std::min(std::max(relative_step, kMinStep), segment_length);
  return CeilDivide(count, step) * step;
}

}  // namespace

Segment PadToBucket(Segment segment, int64_t segment_length, bool pads_scored_rows) {
  const int64_t token_count = std::ssize(segment.tokens);
  if (token_count < std::ssize(segment.chunks) * segment_length) {
    const int64_t padded_count = RoundUpToBucket(token_count + 1, segment_length);
    segment.tokens.resize(padded_count);
    segment.chunks.push_back({.token_count = padded_count - token_count});
    ++segment.new_sample_count;
    segment.is_bucketed = true;
  }
  const int64_t scored_count = std::ssize(segment.labels);
  const int64_t padded_scored_count = segment.has_label_gaps
                                          ? std::ssize(segment.tokens)
                                          : RoundUpToBucket(scored_count, segment_length);
  if (!pads_scored_rows || padded_scored_count == 0) return segment;
  if (scored_count == std::ssize(segment.tokens) && !segment.has_label_gaps) return segment;
  int64_t missing_count = padded_scored_count - scored_count;
  for (int64_t label_offset = 0; Segment::Chunk& chunk : segment.chunks) {
    const int64_t added_count = std::min(missing_count, chunk.token_count - chunk.scored_count);
    segment.labels.insert(segment.labels.begin() + label_offset, added_count, kNoLabel);
    chunk.scored_count += added_count;
    label_offset += chunk.scored_count;
    missing_count -= added_count;
  }
  segment.is_bucketed = true;
  return segment;
}

}  // namespace baton
