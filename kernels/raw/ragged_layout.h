// Describes packed sequences to cuDNN, whose plans have a fixed batch size: each batch entry gets
// its lengths and its "ragged offsets", the positions of its first element in each matrix.
//
// Before release 9.25, cuDNN does not support empty sequences between others. It does support gaps
// between sequences, and empty entries at the end. So sequences without queries are left out:
//
//   query_offsets  0 2 2 5     entry            0 1 2 3
//   key_offsets    0 4 7 10    first_query_row  0 2 5 5    query_count  2 3 0 0
//                              first_key_row    0 7 10 10  key_count    4 3 0 0
#pragma once

#include <cstdint>

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

// The raw form of PackedSequences (runtime/op_types.h).
struct SequenceOffsets {
  int64_t sequence_count;
  const int32_t* query_offsets;  // [sequence_count + 1]
  const int32_t* key_offsets;    // [sequence_count + 1]
};

struct RaggedEntry {
  int32_t first_query_row, first_key_row, query_count, key_count;

  bool operator==(const RaggedEntry&) const = default;
};

// Returns the sequence at `entry_index` among those that have queries. If there are too few of
// them, returns an empty sequence that starts after the last row.
BATON_HOST_DEVICE inline RaggedEntry FindRaggedEntry(const SequenceOffsets& sequences,
                                                     int64_t entry_index) {
  const auto [sequence_count, queries, keys] = sequences;
  for (int64_t i = 0; i < sequence_count; ++i) {
    if (queries[i + 1] > queries[i] && entry_index-- == 0) {
      return {queries[i], keys[i], queries[i + 1] - queries[i], keys[i + 1] - keys[i]};
    }
  }
  return {queries[sequence_count], keys[sequence_count], 0, 0};
}

// Writes the inputs that cuDNN reads from device memory.
struct RaggedLayoutArgs {
  SequenceOffsets sequences;
  int64_t entry_count;  // The plan's batch size + 1; 0 writes only the dropout state.
  int64_t q_row_stride, kv_row_stride, out_row_stride;
  DropoutArgs dropout;
  int32_t *query_counts, *key_counts;             // [entry_count]
  int64_t *q_offsets, *kv_offsets, *out_offsets;  // [entry_count], in elements.
  // [1] each: the state of cuDNN's Philox generator, derived from the seed of row 0.
  int64_t *dropout_seed, *dropout_offset;
};

// Sets the bf16 k and v gradients of the sequences without queries to zero.
struct ZeroUnusedKeyGradsArgs {
  SequenceOffsets sequences;
  int64_t column_count, row_stride;  // Multiples of 8.
  void *k_grad, *v_grad;             // Aligned to 16 bytes.
};

void RunKernel(const CudaContext&, const RaggedLayoutArgs&);
void RunKernel(const CudaContext&, const ZeroUnusedKeyGradsArgs&);

}  // namespace baton::raw
