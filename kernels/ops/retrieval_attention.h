// Attention in which each query also attends to its nearest keys in an external bank, under one
// softmax with the keys of its sequence.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "kernels/ops/attention.h"
#include "kernels/ops/nearest_keys.h"

namespace baton {

// There is one bank per sequence and KV head, in that order. A bank may be empty.
struct Retrieval {
  // The queries for the banks, with the type and shape of q. They may differ from q by a rotation.
  at::Tensor queries;
  KeyBanks banks;
  at::Tensor values;  // With the type and shape of banks.keys.
  int64_t neighbor_count = 1;
  double score_offset = 0;  // Added to the scaled score of each retrieved key.
};

// The other arguments and the result are those of ComputeAttention(). The mask, the window and
// dropout apply only to `kv`. Gradients flow to q, kv and retrieval.queries. The banks get none,
// and may be modified before the backward pass.
at::Tensor ComputeRetrievalAttention(const at::Tensor& q, const at::Tensor& kv,
                                     const AttentionHeads& heads, const PackedSequences& sequences,
                                     const DropoutOptions& dropout, const Retrieval& retrieval);

}  // namespace baton
