// Pads a segment to one of a few shapes, so that a CUDA graph can be reused for other samples.
#pragma once

#include <cstdint>

#include "model/segment.h"

namespace baton {

// Returns `segment` with its total counts of tokens and of scored rows rounded up to a bucket. The
// padding changes no loss and no gradient:
//
//   - If a sample has fewer than `segment_length` tokens, the extra tokens form one more sample,
//     which begins in this segment. The caller must drop that sample's output state.
//   - If `pads_scored_rows`, more tokens are scored, with kNoLabel. With Segment::has_label_gaps
//     all are, since each combination of counts in a strip would otherwise need its own graph.
//
// With buckets of 4, L for a token with a label, and u for a scored token without one:
//
//   before   | . . L | . L L |
//   after    | . u L | . L L | . . |
Segment PadToBucket(Segment segment, int64_t segment_length, bool pads_scored_rows);

}  // namespace baton
