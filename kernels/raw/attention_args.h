// The arguments of the attention kernels, with the conventions of kernel_args.h. ops/attention.h
// gives the formula.
#pragma once

#include <cstdint>

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

// A matrix [row_count, head_count * head_dim] whose rows are row_stride elements apart.
struct HeadMatrix {
  void* data;
  int64_t row_stride;
};

struct QkvMatrices {
  HeadMatrix q, k, v;
};

// A sequence has at most as many queries as keys. It may have no queries, or neither.
struct AttentionForwardArgs {
  int64_t sequence_count, query_head_count, kv_head_count, head_dim;
  const int32_t* query_offsets;  // [sequence_count + 1], starting at 0.
  const int32_t* key_offsets;    // [sequence_count + 1], starting at 0.
  bool is_causal;
  int64_t window;  // The most keys that a query attends to; 0 for no limit. Requires is_causal.
  float scale;     // Multiplies the scores.
  // Its mask_index is the query head, and its column the key's index within the sequence.
  DropoutArgs dropout;
  DataType type;
  QkvMatrices qkv;
  HeadMatrix out;
  float* log_sum_exps;  // [query_head_count, query_row_count]: log-sum-exp of the scaled scores.
};

struct AttentionBackwardArgs {
  AttentionForwardArgs forward;  // `out` and log_sum_exps are inputs here.
  HeadMatrix out_grad;
  QkvMatrices qkv_grad;
};

}  // namespace baton::raw
