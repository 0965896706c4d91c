// Records a model's memory and attention while it reads one sample.
//
// The rows of a segment:   decoder   [memory prefix] [text] [memory suffix]
//                          encoder   [CLS] [memory] [SEP] [text] ...
#pragma once

#include <string_view>
#include <vector>

#include "data/scoring/question.h"
#include "model/model.h"

namespace baton {

// The attention weights of one segment, averaged over heads.
struct SegmentAttention {
  Segment segment;
  int64_t segment_number = 0;  // From 1.
  // Each is [row_count, cached_key_count + row_count]: cached keys precede the segment's own.
  std::vector<at::Tensor> layers;
};

struct MemoryTrace {
  struct SegmentRecord {
    // The norm of the state's change relative to that of the new state; NaN for the last segment.
    double relative_change = NAN;
    bool ends_fact = false, ends_deciding_fact = false;
  };

  std::vector<SegmentRecord> segments;
  // If not empty, why no attention was recorded.
  std::string_view reason_for_no_attention;
  // Of the segment with the deciding fact, unless that is the last, and of the last segment.
  SegmentAttention write_attention, read_attention;
};

// Requires that `question.prompt` has no labels.
MemoryTrace TraceMemory(const Model& model, const Question& question);

}  // namespace baton
