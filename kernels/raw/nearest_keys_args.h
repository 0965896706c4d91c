// The arguments of the kernels for ops/nearest_keys.h, with the conventions of kernel_args.h.
#pragma once

#include <cstdint>

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

// On a GPU, each lane of a warp holds one neighbor.
inline constexpr int64_t kMaxNeighborCount = 32;

// Selects each query's neighbor_count highest scores, in descending order. A score is a dot product
// times the key's scale.
struct NeighborSelection {
  int64_t batch_size, query_count, key_capacity, neighbor_count;
  const int64_t* key_counts;  // [batch_size]
  const float* key_scales;    // Optional [batch_size, key_capacity].
  float* scores;              // [batch_size, query_count, neighbor_count]
  int64_t* indices;           // [batch_size, query_count, neighbor_count]
};

// The CPU kernel selects from each tile of dot products while it is in the L1 cache.
struct NearestKeysArgs : NeighborSelection {
  int64_t head_dim;
  float* query_data;  // [batch_size, query_count, head_dim]
  float* key_data;    // [batch_size, key_capacity, head_dim]
};

// The CUDA kernel selects from the result of a GEMM.
struct SelectNeighborsArgs : NeighborSelection {
  const float* dot_products;  // [batch_size, query_count, key_capacity]
};

void RunKernel(const CpuContext&, const NearestKeysArgs&);
void RunKernel(const CudaContext&, const SelectNeighborsArgs&);

}  // namespace baton::raw
