// Indexing of stacked parameter vectors [group_count, column_count]. The rows of the input are
// group_count equal consecutive groups, and each group has its own vector. Must stay C++20.
#pragma once

#include <cstdint>

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

// Returns the vector that applies to `row`, or null if `vectors` is null. The vectors of
// consecutive groups are `stride` elements apart; with stride = 0, rows_per_group is unused.
BATON_HOST_DEVICE inline const float* GetGroupVector(const float* vectors, int64_t stride,
                                                     int64_t rows_per_group, int64_t row) {
  return vectors == nullptr || stride == 0 ? vectors : vectors + row / rows_per_group * stride;
}

}  // namespace baton::raw
