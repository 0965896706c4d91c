// Holds the rows of a matrix in registers. Each thread holds a slice of kSliceSize elements of row
// threadIdx.y of its block, and a few warps hold the row.
//
// A slice consists of vectors of kWidth elements, interleaved with those of the warp's other
// threads so that every access is coalesced. With kWidth = 4, the columns of a row's first warp:
//
//   columns  | 0-3 | 4-7 | ... | 124-127 | 128-131 | 132-135 | ... | 252-255 |
//   thread   |  0  |  1  | ... |   31    |    0    |    1    | ... |   31    |
//
// A row of more than kMaxSliceThreads slices is split into tiles, one per blockIdx.y. Each block
// writes only its tile, but reads the other tiles too for a reduction over the row.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/launch.cuh"

namespace baton::raw {

inline constexpr int kSliceSize = 8;
inline constexpr int kSliceVectorWidth = 4;   // kWidth if IsVectorizable(); otherwise kWidth is 1.
inline constexpr int kMaxSliceThreads = 512;  // Per block; permits 128 registers per thread.

using Slice = PackedVector<kSliceSize>;

// A slice in its memory format. A thread stalls at the first use of a loaded register, so deferring
// the conversion to Decode() keeps several loads in flight.
template <int kWidth, DataType kType>
struct EncodedSlice {
  static constexpr bool kIsBf16 = kType == DataType::kBFloat16;
  static constexpr int kElementsPerWord = kIsBf16 && kWidth > 1 ? 2 : 1;
  using Element = std::conditional_t<kIsBf16, uint16_t, float>;
  using Word = std::conditional_t<kElementsPerWord == 2, uint32_t, Element>;
  using Vector = PackedVector<kWidth / kElementsPerWord, Word>;

  __device__ Slice Decode() const {
    Slice x;
#pragma unroll
    for (int i = 0; i < kSliceSize; ++i) {
      const Word word = vectors[i / kWidth][i % kWidth / kElementsPerWord];
      if constexpr (kIsBf16) {
        const uint32_t bits = word;
        x[i] = __uint_as_float(i % kElementsPerWord == 0 ? bits << 16 : bits & 0xffff0000);
      } else {
        x[i] = word;
      }
    }
    return x;
  }

  Vector vectors[kSliceSize / kWidth];
};

// The position of a thread's slice. Elements outside the matrix load as zero and are not stored, so
// that all threads of a block can execute the same code and reach the same barriers.
template <int kWidth>
class SlicePosition {
 public:
  __device__ SlicePosition(int64_t row, int tile, int64_t row_count, int64_t column_count)
      : row_offset_(row * column_count),
        first_column_((tile * blockDim.x + threadIdx.x / kWarpSize * kWarpSize) * kSliceSize +
                      threadIdx.x % kWarpSize * kWidth),
        end_column_(row < row_count ? static_cast<int>(column_count) : 0) {}

  __device__ int GetColumn(int i) const {
    return first_column_ + i / kWidth * kWidth * kWarpSize + i % kWidth;
  }
  // kWidth divides column_count, so a vector is either entirely inside or entirely outside.
  __device__ bool IsInside(int i) const { return GetColumn(i / kWidth * kWidth) < end_column_; }

  // Loads the slice from `matrix` [row_count, column_count]. A null `matrix` loads zeros.
  template <DataType kType = DataType::kFloat32>
  __device__ EncodedSlice<kWidth, kType> LoadFromMatrix(const void* matrix) const {
    return LoadAtOffset<kType>(matrix, row_offset_);
  }
  // Loads the slice's columns from `vector` [column_count]. A null `vector` loads zeros.
  __device__ Slice LoadFromVector(const float* vector) const {
    return LoadAtOffset<DataType::kFloat32>(vector, 0).Decode();
  }

  // A null `matrix` is ignored.
  __device__ void StoreToMatrix(const Slice& x, void* matrix,
                                DataType type = DataType::kFloat32) const {
#pragma unroll
    for (int i = 0; i < kSliceSize; i += kWidth) {
      PackedVector<kWidth> vector;
      for (int lane = 0; lane < kWidth; ++lane) vector[lane] = x[i + lane];
      if (IsInside(i)) Store(vector, matrix, row_offset_ + GetColumn(i), type);
    }
  }

 private:
  template <DataType kType>
  __device__ EncodedSlice<kWidth, kType> LoadAtOffset(const void* array, int64_t offset) const {
    using Encoded = EncodedSlice<kWidth, kType>;
    Encoded x = {};
#pragma unroll
    for (int i = 0; i < kSliceSize; i += kWidth) {
      if (array == nullptr || !IsInside(i)) continue;
      x.vectors[i / kWidth] = *reinterpret_cast<const typename Encoded::Vector*>(
          static_cast<const typename Encoded::Element*>(array) + offset + GetColumn(i));
    }
    return x;
  }

  int64_t row_offset_;
  int first_column_, end_column_;
};

// The launch dimensions for slices, with as many rows per block as fit in `max_thread_count`
// threads, and at least one. blocks.x covers the rows, and blocks.y the tiles.
struct SliceGrid {
  SliceGrid(int64_t row_count, int64_t column_count, int max_thread_count) {
    const int64_t warp_count = CeilDiv(column_count, kWarpSize * kSliceSize);
    blocks.y = CeilDiv(warp_count, kMaxSliceThreads / kWarpSize);
    threads.x = CeilDiv(warp_count, blocks.y) * kWarpSize;
    threads.y = std::clamp<int64_t>(max_thread_count / threads.x, 1, row_count);
    blocks.x = CeilDiv(row_count, threads.y);
  }

  dim3 blocks, threads;
};

// Sums each element of x over the threads with the same threadIdx.y, which all receive the result.
// All threads of the block must call this.
template <int kCount>
__device__ PackedVector<kCount> RowAllReduce(PackedVector<kCount> x) {
  __shared__ PackedVector<kCount> warp_sums[kMaxSliceThreads / kWarpSize];
  const int warps_per_row = blockDim.x / kWarpSize;
  PackedVector<kCount>* row_sums = warp_sums + threadIdx.y * warps_per_row;
  for (int i = 0; i < kCount; ++i) x[i] = WarpAllReduce(x[i]);
  if (threadIdx.x % kWarpSize == 0) row_sums[threadIdx.x / kWarpSize] = x;
  __syncthreads();
  x = row_sums[0];
#pragma unroll 1
  for (int warp = 1; warp < warps_per_row; ++warp) x = x + row_sums[warp];
  __syncthreads();  // The next call reuses warp_sums.
  return x;
}

// Returns the sum over a row of get_terms(slice), a PackedVector. `own_slice` is the calling
// thread's, and load_slice(tile) returns its counterpart in `tile`. Every tile's block adds the
// same terms in the same order. All threads of the block must call this.
template <typename SliceData, typename LoadSlice, typename GetTerms>
__device__ auto SumOverRow(const SliceData& own_slice, const LoadSlice& load_slice,
                           const GetTerms& get_terms) {
  decltype(get_terms(own_slice)) terms = {};
  if (gridDim.y == 1) {
    terms = get_terms(own_slice);
  } else {
#pragma unroll 1
    for (unsigned tile = 0; tile < gridDim.y; ++tile) terms = terms + get_terms(load_slice(tile));
  }
  return RowAllReduce(terms);
}

}  // namespace baton::raw
