// Elementwise kernels that also sum terms over the rows of each column, as bias and norm-weight
// gradients require. One kernel writes a partial sum per block of rows, and a second adds them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/launch.cuh"

namespace baton::raw {

inline constexpr int kMaxSumCount = 3;

// The output vectors, each [column_count], to accumulate into. Null pointers are skipped.
struct ColumnTotals {
  bool IsEmpty() const {
    return std::count(vectors, vectors + kMaxSumCount, nullptr) == kMaxSumCount;
  }

  float* vectors[kMaxSumCount];
};

// Sums `partial_sums` [sum_count, row_block_count, column_count] over its row blocks, and adds the
// result to `totals`.
void AddPartialSums(const CudaContext& context, const float* partial_sums, int sum_count,
                    int64_t row_block_count, int64_t column_count, const ColumnTotals& totals);

// Sums x over the threads with the same threadIdx.x; only threadIdx.y == 0 receives the result. All
// threads of the block, at most kMaxThreadCount, must call this.
template <int kMaxThreadCount, int kWidth>
__device__ PackedVector<kWidth> SumOverBlockRows(PackedVector<kWidth> x) {
  __shared__ PackedVector<kWidth> shared[kMaxThreadCount];
  shared[threadIdx.y * blockDim.x + threadIdx.x] = x;
  __syncthreads();
  if (threadIdx.y == 0) {
    for (unsigned y = 1; y < blockDim.y; ++y) x = x + shared[y * blockDim.x + threadIdx.x];
  }
  __syncthreads();  // The next call reuses `shared`.
  return x;
}

template <int kWidth, typename Functor>
__global__ void __launch_bounds__(kThreadsPerBlock)
    PartialSumsKernel(Functor functor, int64_t row_count, int64_t column_count,
                      float* partial_sums) {
  const int64_t column = MatrixGrid::GetVectorIndex() * kWidth;
  PackedVector<kWidth> sums[Functor::kSumCount] = {};
  if (column < column_count) {
    for (int64_t row = MatrixGrid::GetFirstRow(); row < row_count;
         row += MatrixGrid::GetRowStride()) {
      functor.template Apply<kWidth>(row, column, sums);
    }
  }

#pragma unroll
  for (int sum_index = 0; sum_index < Functor::kSumCount; ++sum_index) {
    const auto total = SumOverBlockRows<kThreadsPerBlock>(sums[sum_index]);
    if (threadIdx.y == 0 && column < column_count) {
      Store(total, partial_sums, (sum_index * gridDim.y + blockIdx.y) * column_count + column);
    }
  }
}

// Adapts a functor with column sums to LaunchElementwise(); the compiler eliminates the sums.
template <typename Functor>
struct DiscardSumsFunctor {
  template <int kWidth>
  __device__ void Apply(int64_t row, int64_t column) const {
    PackedVector<kWidth> sums[Functor::kSumCount] = {};
    functor.template Apply<kWidth>(row, column, sums);
  }

  Functor functor;
};

// Calls functor.Apply<kWidth>(row, column, sums) for each vector of the matrix. It adds its terms
// to sums[0 .. Functor::kSumCount - 1], whose column sums are added to `totals`. If
// `is_vectorized`, kVectorWidth must divide column_count.
template <typename Functor>
void LaunchElementwiseWithColumnSums(const CudaContext& context, int64_t row_count,
                                     int64_t column_count, bool is_vectorized,
                                     const Functor& functor, const ColumnTotals& totals) {
  if (totals.IsEmpty()) {
    LaunchElementwise(context, row_count, column_count, is_vectorized,
                      DiscardSumsFunctor<Functor>{functor});
    return;
  }
  const auto kernel =
      is_vectorized ? PartialSumsKernel<kVectorWidth, Functor> : PartialSumsKernel<1, Functor>;
  MatrixGrid grid(row_count, column_count / (is_vectorized ? kVectorWidth : 1));
  // At least two rows per thread, so that the partial sums are small relative to the matrix. At
  // most one wave of blocks: they all take equally long, so a partial second wave leaves SMs idle.
  grid.blocks.y = std::clamp<int64_t>(GetResidentBlockCount(kernel, grid.threads) / grid.blocks.x,
                                      1, CeilDiv(grid.blocks.y, 2));
  float* partial_sums =
      AllocateWorkspace<float>(context, Functor::kSumCount * grid.blocks.y * column_count);
  EnqueueKernel(context, kernel, grid.blocks, grid.threads, functor, row_count, column_count,
                partial_sums);
  AddPartialSums(context, partial_sums, Functor::kSumCount, grid.blocks.y, column_count, totals);
}

}  // namespace baton::raw
