// Top-k maximum inner product search over one set of keys per batch element.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton {

struct KeyBanks {
  at::Tensor keys;    // Master type [batch_size, key_capacity, head_dim].
  at::Tensor counts;  // int64 [batch_size]: only the first counts[i] keys of bank i are searched.
  at::Tensor scales;  // Optional, master type [batch_size, key_capacity]: multiplies each key.
};

// Both tensors are [batch_size, query_count, neighbor_count], in descending order of score, and
// equal scores in ascending order of index. If a bank has fewer than neighbor_count keys, the
// remaining entries have the score -infinity and the index 0.
struct NearestKeys {
  at::Tensor scores;   // The dot products with the scaled keys.
  at::Tensor indices;  // int64
};

// Not differentiable. Does not materialize the whole score matrix.
//   queries: master type [batch_size, query_count, head_dim]
//   neighbor_count: 1 to raw::kMaxNeighborCount
NearestKeys FindNearestKeys(const at::Tensor& queries, const KeyBanks& banks,
                            int64_t neighbor_count);

}  // namespace baton
