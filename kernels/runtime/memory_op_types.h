// The types that ops/add_cast.h and ops/associative_memory.h share with their reference
// implementations.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "kernels/runtime/parameters.h"

namespace baton {

struct AddCastOptions {
  at::ScalarType compute_type;
  bool copies_all_rows = false;
  // If suffix_row_count > 0, the rows are batch_size equal consecutive samples, and the last
  // suffix_row_count rows of each are copied.
  int64_t batch_size = 1;
  int64_t suffix_row_count = 0;
};

// A copy that was not requested is undefined.
struct AddCastResult {
  at::Tensor residual;  // Master type [row_count, hidden_size]: the sum.
  at::Tensor copy;      // Compute type [row_count, hidden_size].
  at::Tensor suffix;    // Compute type [batch_size, suffix_row_count, hidden_size].
};

// The variants of the equations in ops/associative_memory.h.
struct AssociativeMemoryOptions {
  bool normalizes_features = false;  // phi has unit L2 norm.
  bool has_correction = true;        // If false, gamma is 1.
  bool has_denominator = true;       // If false, n is 1 and gamma is 0, so z has no effect.
};

// One layer's associative memory. Without gradients, all five parameters may be stacked: with a
// leading dimension group_count of any stride, for group_count equal consecutive groups of samples.
struct AssociativeMemoryWeights {
  int64_t key_dim() const { return query.master.size(-2); }

  Parameter query;      // [key_dim, hidden_size]
  Parameter key;        // [key_dim, hidden_size]
  Parameter value;      // [hidden_size, hidden_size]
  Parameter gate;       // [1, hidden_size]
  Parameter gate_bias;  // [1]
  AssociativeMemoryOptions options;
};

// Both tensors have the master type. feature_count is 6 * key_dim.
struct AssociativeState {
  at::Tensor matrix;   // [batch_size, feature_count, hidden_size]
  at::Tensor key_sum;  // [batch_size, 1, feature_count]
};

struct AssociativeReadResult {
  at::Tensor values;  // [batch_size, row_count, hidden_size]; the compute or the master type.
  // The state that was read, to pass to WriteAssociativeMemory() and to nothing else. The read's
  // backward pass adds to the write's gradient in place, which saves autograd's sum of the two.
  AssociativeState state;
};

}  // namespace baton
