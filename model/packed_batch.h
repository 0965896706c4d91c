// A segment as the layers see it: the rows of all samples concatenated without padding, and the
// index tensors that address them. A row is one position's hidden state.
//
// Each sample's rows follow the backbone's SegmentFraming:
//
//   kPrefixTextSuffix   [prefix | text | suffix]
//   kClsSep             [CLS | prefix | SEP | text | SEP], or [CLS | text | SEP] without a prefix
//
// Example: a decoder with one prefix (P) and one suffix (S) row per sample. Sample 0 has the tokens
// 7 8 9, of which the last is scored; sample 1 has the tokens 4 5, of which none is.
//
//                                 sample 0             sample 1
//   row                           0   1   2   3   4  | 5   6   7   8
//   content                       P0  7   8   9   S0 | P1  4   5   S1
//   embedding_indices            -1   7   8   9  -3  |-2   4   5  -4    -1 - i: [P0 P1 S0 S1][i]
//   all_queries.positions         0   1   2   3   4  | 0   1   2   3    query_offsets: 0 5 9
//
// The last layer uses every row as a key, but computes queries only for the output rows:
//
//   output_row_indices                        3   4  |             8
//   output_queries.positions                  3   4  |             3    query_offsets: 0 2 3
//   scored_indices                            0      |                  key_offsets:   0 5 9
//   suffix_indices                                1  |             2
//
// Memory hooks get [batch_size, 5, hidden_size], padded with copies of a sample's first row:
//
//   pad_indices                   0   1   2   3   4  | 5   6   7   8   5
//   unpad_indices                 0   1   2   3   4  | 5   6   7   8
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "kernels/ops/attention.h"
#include "model/architecture.h"
#include "model/segment.h"

namespace baton {

// The keys of an attention call in which each prefix and suffix is one sequence.
struct MemoryBlockKeys {
  at::Tensor indices;  // int64, into a layer's attention keys.
  PackedSequences sequences;
};

// The rows that act as attention queries in a layer. Tensors are int64.
struct PackedQueries {
  at::Tensor positions;      // [query_count]: within the sample, after cached and context rows.
  at::Tensor dropout_seeds;  // [query_count]: from the chunk's dropout_seed and the position.
  PackedSequences sequences;
  // With a context window, the number of keys that a text row attends to; otherwise 0.
  int64_t text_window = 0;
  // With MemoryTokenCounts::is_bidirectional or a text_window, each prefix and suffix is a sequence
  // of a second attention call, which has their mask. These select its queries and its keys;
  // undefined if there are none.
  at::Tensor memory_query_indices;
  MemoryBlockKeys memory_keys;
  // The keys of bidirectional blocks in a sliding layer, where all rows of a block share the window
  // of its last row, extended if necessary to its first row. Otherwise undefined.
  MemoryBlockKeys windowed_keys;
};

// Tensors are int64 vectors on the model's device.
struct PackedBatch {
  int64_t batch_size = 0;
  int64_t new_sample_count = 0;     // As in Segment.
  bool writes_memory = false;       // As in Segment.
  uint64_t batch_dropout_seed = 0;  // For SeedAttentionDropout().

  // Per row, for ComputeEmbeddings(): a token id, or -1 - i for row i of [all prefixes, all
  // suffixes].
  at::Tensor embedding_indices;
  at::Tensor token_offsets;  // Per sample: Segment::Chunk::token_offset.
  PackedQueries all_queries;
  // The rows that the last layer computes: each sample's scored rows, then its suffix.
  at::Tensor output_row_indices;
  PackedQueries output_queries;
  at::Tensor scored_indices;  // Into the output rows.
  at::Tensor suffix_indices;  // Into the output rows.
  // The valid rows of the flattened Memory::GetContext(), and their positions. Undefined if there
  // are none.
  at::Tensor context_indices, context_positions;
  // Groups the attention keys by sample, as indices into [KV cache, context rows, packed rows].
  // Undefined if there are only packed rows, or if one sample has all the rows.
  at::Tensor kv_indices;
  // For PadBySample() and Unpad(). Undefined if all samples have the same row count.
  at::Tensor pad_indices, unpad_indices;

  at::Tensor buffer;  // All the tensors above are views of this one.

  // For the loss only: the labels, and the scored rows that they belong to.
  at::Tensor labels, labeled_indices;

  // Returns the sizes and flags that Model::Forward() depends on. Batches with equal shapes differ
  // only in the contents of `buffer`.
  std::vector<int64_t> GetShape() const;
  // Returns a copy that views `new_buffer`, which has the size of `buffer`, and has no labels.
  PackedBatch Rebind(const at::Tensor& new_buffer) const;

  // Converts [row_count, width] to [batch_size, maximum rows of a sample, width].
  at::Tensor PadBySample(const at::Tensor& x) const;
  // The inverse of PadBySample().
  at::Tensor Unpad(const at::Tensor& padded) const;
};

// Returns the maximum number of memory, CLS and SEP rows that one sample has in a segment.
int64_t CountExtraRows(const MemoryTokenCounts& token_counts, const Architecture& architecture);

// Returns how many of those rows have a position of their own, which a context window's have not.
int64_t CountExtraPositions(const MemoryTokenCounts& token_counts,
                            const Architecture& architecture);

// Builds the index tensors on the host. They reach a GPU in one asynchronous copy from pinned
// memory. `max_row_count` is the row count of a sample with a full segment.
PackedBatch PackSegment(const Segment& segment, const MemoryTokenCounts& token_counts,
                        const Architecture& architecture, int64_t max_row_count, at::Device device);

// Returns x.index_select(0, indices) for strictly ascending `indices`, without a copy if they
// select every row.
at::Tensor SelectRows(const at::Tensor& x, const at::Tensor& indices);

}  // namespace baton
