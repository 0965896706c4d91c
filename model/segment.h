// The model's unit of input: one segment from each sample of a batch, without padding.
#pragma once

#include <cstdint>
#include <vector>

namespace baton {

// How a sample's tokens are split into segments. 12 tokens with a segment_length of 5 give
// segments of 5, 5 and 2 tokens, or 2, 5 and 5 if is_aligned_to_end.
struct Segmentation {
  int64_t segment_length = 0;
  bool is_aligned_to_end = false;
};

// The label of a scored row that has no loss, like PyTorch's ignore_index. It gets no logits.
inline constexpr int32_t kNoLabel = -1;

struct Segment {
  // One sample's part of the segment.
  struct Chunk {
    int64_t token_count = 0;
    // The last layer computes the last scored_count tokens, which include all that have a label.
    // For a classifier it is 0, or 1 for CLS.
    int64_t scored_count = 0;
    uint64_t dropout_seed = 0;
    int64_t token_offset = 0;  // The number of the sample's tokens before this segment.
    // In decoding: the sample's rows in the KV cache are [cache_offset, + cached_row_count).
    int64_t cached_row_count = 0;
    int64_t cache_offset = 0;
  };

  std::vector<Chunk> chunks;
  std::vector<int32_t> tokens;  // The chunks' tokens, concatenated.
  // For each scored row: the next token, the class or kNoLabel. Empty in decoding.
  std::vector<int32_t> labels;
  // The last new_sample_count samples begin in this segment, with the initial memory state.
  int64_t new_sample_count = 0;
  bool writes_memory = true;    // False in the samples' last segment: no segment reads its state.
  int64_t cache_row_count = 0;  // In decoding: the total row count of the KV cache.
  // The shapes of the packed batch must depend only on the total counts of tokens and scored rows,
  // not on how they are distributed over the samples.
  bool is_bucketed = false;
  // A sample has several label ranges, so any of its segments can have any number of scored rows.
  bool has_label_gaps = false;
};

// The number of rows that a memory adds to each sample's text.
struct MemoryTokenCounts {
  int64_t prefix = 0;   // Before the text.
  int64_t suffix = 0;   // After the text; their outputs update the memory.
  int64_t context = 0;  // Before the prefix, as keys and values only.
  // Under a causal mask, the prefix rows also attend to all of the prefix, and the suffix rows to
  // all of the suffix.
  bool is_bidirectional = false;
  // The context is the previous segment's text, at the positions that it had there, and shifts no
  // other row's position. Text row i attends to the context rows from i on, the suffix to all of
  // them, and the prefix to none.
  bool is_context_window = false;
};

// The layers [begin, end).
struct LayerRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool Contains(int64_t layer) const { return begin <= layer && layer < end; }
  bool operator==(const LayerRange&) const = default;
};

}  // namespace baton
