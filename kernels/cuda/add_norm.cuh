// What the forward and backward kernels of add-norm share. Each reads and writes every matrix once,
// and holds the row in registers.
#pragma once

#include <cstdint>

#include "kernels/cuda/row_slice.cuh"

namespace baton::raw {

// Returns dropout.row_seeds[row], or 0 if dropout is disabled or `row` is outside the matrix.
__device__ inline int64_t LoadRowSeed(const DropoutArgs& dropout, int64_t row, int64_t row_count) {
  return dropout.row_seeds != nullptr && row < row_count ? dropout.row_seeds[row] : 0;
}

// Takes the result of LoadRowSeed(), so that the caller can issue that load with the row's others.
template <int kWidth>
__device__ Slice ApplySliceDropout(Slice x, const SlicePosition<kWidth>& position,
                                   DropoutArgs dropout, int64_t row_seed) {
  if (dropout.row_seeds == nullptr) return x;
  dropout.row_seeds = &row_seed;
  const DropoutSeed seed = dropout.GetRowSeed(0);
#pragma unroll
  for (int i = 0; i < kSliceSize; ++i) {
    x[i] *= scalar::GetDropoutFactor(dropout, seed, position.GetColumn(i));
  }
  return x;
}

template <int kWidth, DataType kType>
struct KernelVariant {};

// Returns get_kernel(KernelVariant<kWidth, kType>()) for the given alignment and type.
template <typename GetKernel>
auto SelectKernel(bool is_vectorized, DataType type, const GetKernel& get_kernel) {
  if (type == DataType::kFloat32) {
    return is_vectorized ? get_kernel(KernelVariant<kSliceVectorWidth, DataType::kFloat32>())
                         : get_kernel(KernelVariant<1, DataType::kFloat32>());
  }
  return is_vectorized ? get_kernel(KernelVariant<kSliceVectorWidth, DataType::kBFloat16>())
                       : get_kernel(KernelVariant<1, DataType::kBFloat16>());
}

}  // namespace baton::raw
