// The weights of a low-rank (LoRA) update of a linear layer, for ApplyLinear() and ApplyMlp().
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/runtime/parameter.h"

namespace baton {

// The output features [begin, begin + count) of a linear layer.
struct FeatureRange {
  int64_t begin = 0;
  int64_t count = 0;
};

// Each element of `output_ranges` has its own pair of matrices A [rank, in_features] and B [count,
// rank], and scale * x @ A^T @ B^T is added to its output features. The other features have no
// update. In a forward-only pass, both parameters may come from StackParameters().
struct LoraWeights {
  Parameter down;                           // The matrices A, concatenated along dimension 0.
  Parameter up;                             // The matrices B, concatenated along dimension 0.
  std::vector<FeatureRange> output_ranges;  // Ascending, disjoint and not empty.
  double scale = 1;

  int64_t rank() const { return up.compute.size(-1); }
};

}  // namespace baton
