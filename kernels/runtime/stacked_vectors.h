// Validation of biases and norm weights that may be stacked: [group_count, column_count] with any
// strides instead of [column_count]. raw/row_groups.h says which rows each vector applies to.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <initializer_list>

#include "base/logging.h"
#include "kernels/runtime/dispatch.h"

namespace baton {

inline bool IsStackedVector(const at::Tensor& vector) {
  return vector.defined() && vector.dim() == 2;
}

// Returns row_count / group_count, or 0 if none of `vectors` is stacked. Throws std::logic_error if
// their group counts differ or do not divide row_count, or if one is stacked and `needs_grad`.
inline int64_t RequireRowGroups(int64_t row_count, std::initializer_list<at::Tensor> vectors,
                                bool needs_grad) {
  int64_t group_count = 0;
  for (const at::Tensor& vector : vectors) {
    if (!IsStackedVector(vector)) continue;
    CHECK(!needs_grad) << "a gradient is required, but the stacked parameter of shape "
                       << vector.sizes() << " supports only the forward pass";
    CHECK(group_count == 0 || group_count == vector.size(0))
        << "stacked parameters have different group counts: " << group_count << " and "
        << vector.size(0);
    group_count = vector.size(0);
    CHECK(group_count > 0 && row_count % group_count == 0)
        << "row_count " << row_count << " is not a multiple of group_count " << group_count;
  }
  return group_count == 0 ? 0 : row_count / group_count;
}

// RequireContiguous() for an fp32 vector that may be stacked. Preserves the group stride if each
// group's vector is contiguous.
inline at::Tensor RequireContiguousVectors(const at::Tensor& vector, int64_t column_count) {
  if (!IsStackedVector(vector)) return RequireContiguous(vector, at::kFloat, {column_count});
  const bool is_usable =
      vector.scalar_type() == at::kFloat && vector.size(1) == column_count && vector.stride(1) == 1;
  return is_usable ? vector : RequireContiguous(vector, at::kFloat, {vector.size(0), column_count});
}

// Returns the distance in elements between the vectors of consecutive groups; 0 if not stacked.
inline int64_t GetGroupStride(const at::Tensor& vector) {
  return IsStackedVector(vector) ? vector.stride(0) : 0;
}

}  // namespace baton
