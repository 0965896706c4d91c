// Counter-based dropout. Whether an element is kept depends only on its row's seed, the site and
// its column. So activation recomputation, a resumed run, and any batching or rank layout all
// produce the same masks.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton {

struct DropoutOptions {
  double probability = 0;  // 0 disables dropout; the other fields are then unused.
  at::Tensor row_seeds;    // int64 [row_count], on the op's device; already hashed.
  uint64_t site = 0;       // Identifies the layer and the dropout call within it.
};

}  // namespace baton
