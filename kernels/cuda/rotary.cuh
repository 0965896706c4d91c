// What the RoPE kernel and the QK-norm kernels share.
#pragma once

#include <cstdint>

#include "kernels/cuda/launch.cuh"

namespace baton::raw {

// Returns the vector at `column` of one rotated head of `row`, whose unrotated vectors are
// load(column). Each thread loads both elements of its pairs, but computes only one of them.
template <int kWidth, typename LoadVector>
__device__ PackedVector<kWidth> RotateVector(const RotaryArgs& args, int64_t row, int64_t column,
                                             bool is_inverse, const LoadVector& load) {
  PackedVector<kWidth> values = load(column);
  const int64_t pair_count = args.pair_count;
  if (column >= 2 * pair_count) return values;
  const bool is_first = column < pair_count;
  const PackedVector<kWidth> partners = load(is_first ? column + pair_count : column - pair_count);
  const int64_t table_offset =
      args.positions[row] * 2 * pair_count + (is_first ? column : column - pair_count);
  const auto cosines = Load<kWidth>(args.cos_sin_table, table_offset);
  const auto sines = Load<kWidth>(args.cos_sin_table, table_offset + pair_count);
  // The second element of a pair is the first with the roles swapped and the angle negated.
  const float sign = is_first == is_inverse ? -1.0F : 1.0F;
  for (int i = 0; i < kWidth; ++i) {
    values[i] = scalar::RotatePair(values[i], partners[i], cosines[i], sign * sines[i]).first;
  }
  return values;
}

inline bool CanVectorizeRotary(const RotaryArgs& args) {
  return IsVectorizable(args.column_count, args.head_dim, args.pair_count, args.cos_sin_table,
                        args.x, args.out);
}

}  // namespace baton::raw
