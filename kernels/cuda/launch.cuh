// Launchers that map CUDA threads onto a matrix, and reductions. A functor is a struct with a
// method template Apply<kWidth>(), which does one thread's work on vectors of kWidth elements.
// kWidth is kVectorWidth if `is_vectorized`, and 1 otherwise. Reductions use no atomics, and their
// order depends only on the sizes and the GPU model.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "kernels/cuda/packed_vector.cuh"

namespace baton::raw {

inline constexpr int kWarpSize = 32;
inline constexpr int kThreadsPerBlock = 256;
// Enough blocks to saturate the largest GPUs; more would only add partial sums.
inline constexpr int64_t kMaxReductionBlocks = 1024;

__host__ __device__ constexpr int64_t CeilDiv(int64_t x, int64_t y) { return (x + y - 1) / y; }

inline void CheckCuda(cudaError_t error) {
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
  }
}

inline cudaStream_t GetStream(const CudaContext& context) {
  return static_cast<cudaStream_t>(context.stream);
}

// Returns uninitialized device memory for `count` elements, valid for this RunKernel() call.
template <typename T>
T* AllocateWorkspace(const CudaContext& context, int64_t count) {
  return static_cast<T*>(context.allocate_workspace(count * sizeof(T)));
}

template <typename... Parameters, typename... Args>
void EnqueueKernel(const CudaContext& context, void (*kernel)(Parameters...), dim3 blocks,
                   dim3 threads, const Args&... args) {
  kernel<<<blocks, threads, 0, GetStream(context)>>>(args...);
  CheckCuda(cudaGetLastError());
}

// Returns how many blocks of `kernel` the current device runs concurrently. Enqueues nothing, so it
// is valid during stream capture.
template <typename... Parameters>
int64_t GetResidentBlockCount(void (*kernel)(Parameters...), dim3 threads) {
  int device = 0;
  int multiprocessor_count = 0;
  int blocks_per_multiprocessor = 0;
  CheckCuda(cudaGetDevice(&device));
  CheckCuda(cudaDeviceGetAttribute(&multiprocessor_count, cudaDevAttrMultiProcessorCount, device));
  CheckCuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      &blocks_per_multiprocessor, kernel, static_cast<int>(threads.x * threads.y * threads.z), 0));
  return int64_t{multiprocessor_count} * blocks_per_multiprocessor;
}

struct Plus {
  __device__ float operator()(float x, float y) const { return x + y; }
};

// Reduces x over the warp. All of its threads must call this, and all receive the result.
template <typename Combine = Plus>
__device__ float WarpAllReduce(float x, Combine combine = {}) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    x = combine(x, __shfl_xor_sync(0xffffffff, x, distance));
  }
  return x;
}

// Reduces x over a one-dimensional block of kThreadsPerBlock threads, which must all call this.
template <typename Combine = Plus>
__device__ float BlockAllReduce(float x, Combine combine = {}) {
  __shared__ float warp_results[kThreadsPerBlock / kWarpSize];
  x = WarpAllReduce(x, combine);
  if (threadIdx.x % kWarpSize == 0) warp_results[threadIdx.x / kWarpSize] = x;
  __syncthreads();
  x = warp_results[0];
  for (int warp = 1; warp < kThreadsPerBlock / kWarpSize; ++warp) {
    x = combine(x, warp_results[warp]);
  }
  __syncthreads();  // The next call reuses warp_results.
  return x;
}

// The launch dimensions for a matrix with `vector_count` vectors per row: x has one thread per
// vector, and y is a grid-stride loop over the rows.
struct MatrixGrid {
  MatrixGrid(int64_t row_count, int64_t vector_count) {
    const uint64_t max_threads_per_row =
        std::max<uint64_t>(kWarpSize, kThreadsPerBlock / std::bit_ceil<uint64_t>(row_count));
    threads.x = std::min(max_threads_per_row, std::bit_ceil<uint64_t>(vector_count));
    threads.y = kThreadsPerBlock / threads.x;
    blocks.x = CeilDiv(vector_count, threads.x);
    blocks.y = std::min<int64_t>(CeilDiv(row_count, threads.y), 65535);
  }
  __device__ static int64_t GetVectorIndex() {
    return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  }
  __device__ static int64_t GetFirstRow() { return int64_t{blockIdx.y} * blockDim.y + threadIdx.y; }
  __device__ static int64_t GetRowStride() { return int64_t{gridDim.y} * blockDim.y; }

  dim3 blocks, threads;
};

template <int kWidth, typename Functor>
__global__ void __launch_bounds__(kThreadsPerBlock)
    ElementwiseKernel(Functor functor, int64_t row_count, int64_t column_count) {
  const int64_t column = MatrixGrid::GetVectorIndex() * kWidth;
  for (int64_t row = MatrixGrid::GetFirstRow(); row < row_count;
       row += MatrixGrid::GetRowStride()) {
    if (column + kWidth <= column_count) {
      functor.template Apply<kWidth>(row, column);
    } else if constexpr (kWidth > 1) {
      for (int64_t tail_column = column; tail_column < column_count; ++tail_column) {
        functor.template Apply<1>(row, tail_column);
      }
    }
  }
}

// Calls functor.Apply<kWidth>(row, column) for each vector of the matrix. If a row ends in a
// partial vector, its elements are processed one at a time with Apply<1>().
template <typename Functor>
void LaunchElementwise(const CudaContext& context, int64_t row_count, int64_t column_count,
                       bool is_vectorized, const Functor& functor) {
  const MatrixGrid grid(row_count, CeilDiv(column_count, is_vectorized ? kVectorWidth : 1));
  EnqueueKernel(
      context,
      is_vectorized ? ElementwiseKernel<kVectorWidth, Functor> : ElementwiseKernel<1, Functor>,
      grid.blocks, grid.threads, functor, row_count, column_count);
}

template <int kWidth, typename Functor>
__global__ void __launch_bounds__(kThreadsPerBlock)
    WarpPerRowKernel(Functor functor, int64_t row_count) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row < row_count) {
    functor.template Apply<kWidth>(row, threadIdx.x * kWidth, kWarpSize * kWidth);
  }
}

// One warp per row. Each thread calls functor.Apply<kWidth>(row, first_column, column_stride).
template <typename Functor>
void LaunchWarpPerRow(const CudaContext& context, int64_t row_count, bool is_vectorized,
                      const Functor& functor) {
  const dim3 threads(kWarpSize, kThreadsPerBlock / kWarpSize);
  EnqueueKernel(
      context,
      is_vectorized ? WarpPerRowKernel<kVectorWidth, Functor> : WarpPerRowKernel<1, Functor>,
      CeilDiv(row_count, threads.y), threads, functor, row_count);
}

}  // namespace baton::raw
