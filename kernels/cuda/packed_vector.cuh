// A thread's vector of adjacent elements, loaded and stored 16 bytes at a time and held in fp32.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>
#include <type_traits>

#include "kernels/raw/kernel_args.h"
#include "kernels/raw/scalar_math.h"

namespace baton::raw {

// Kernels process kVectorWidth elements per thread if IsVectorizable(), and one otherwise.
inline constexpr int kVectorWidth = 8;

// Returns true if every pointer in `values` is null or 16-byte aligned, and every integer (a size
// or stride) is a multiple of kVectorWidth.
template <typename... Values>
bool IsVectorizable(Values... values) {
  const auto is_aligned = [](auto value) {
    if constexpr (std::is_pointer_v<decltype(value)>) {
      return reinterpret_cast<uintptr_t>(value) % 16 == 0;
    } else {
      return value % kVectorWidth == 0;
    }
  };
  return (is_aligned(values) && ...);
}

template <int kWidth, typename T = float>
struct alignas(kWidth >= kVectorWidth ? 16 : kWidth * sizeof(T)) PackedVector {
  T values[kWidth];
  __device__ T& operator[](int lane) { return values[lane]; }
  __device__ const T& operator[](int lane) const { return values[lane]; }
};

// Loads kWidth elements from array[index] on. A null `array` loads zeros, and Store() ignores it.
template <int kWidth>
__device__ PackedVector<kWidth> Load(const void* array, int64_t index,
                                     DataType type = DataType::kFloat32) {
  if (array == nullptr) return {};
  if (type == DataType::kFloat32) {
    return *reinterpret_cast<const PackedVector<kWidth>*>(static_cast<const float*>(array) + index);
  }
  using Bf16Vector = PackedVector<kWidth, uint16_t>;
  const Bf16Vector bf16_bits =
      *reinterpret_cast<const Bf16Vector*>(static_cast<const uint16_t*>(array) + index);
  PackedVector<kWidth> x;
  for (int i = 0; i < kWidth; ++i) x[i] = __uint_as_float(uint32_t{bf16_bits[i]} << 16);
  return x;
}

template <int kWidth>
__device__ void Store(const PackedVector<kWidth>& x, void* array, int64_t index,
                      DataType type = DataType::kFloat32) {
  if (array == nullptr) return;
  if (type == DataType::kFloat32) {
    *reinterpret_cast<PackedVector<kWidth>*>(static_cast<float*>(array) + index) = x;
    return;
  }
  using Bf16Vector = PackedVector<kWidth, uint16_t>;
  Bf16Vector bf16_bits;
  for (int i = 0; i < kWidth; ++i) bf16_bits[i] = __bfloat16_as_ushort(__float2bfloat16_rn(x[i]));
  *reinterpret_cast<Bf16Vector*>(static_cast<uint16_t*>(array) + index) = bf16_bits;
}

template <int kWidth>
__device__ PackedVector<kWidth> operator+(const PackedVector<kWidth>& x,
                                          const PackedVector<kWidth>& y) {
  PackedVector<kWidth> sum;
  for (int i = 0; i < kWidth; ++i) sum[i] = x[i] + y[i];
  return sum;
}

template <int kWidth>
__device__ PackedVector<kWidth> operator+(const PackedVector<kWidth>& x, float addend) {
  PackedVector<kWidth> sum;
  for (int i = 0; i < kWidth; ++i) sum[i] = x[i] + addend;
  return sum;
}

template <int kWidth>
__device__ PackedVector<kWidth> operator*(const PackedVector<kWidth>& x, float factor) {
  PackedVector<kWidth> product;
  for (int i = 0; i < kWidth; ++i) product[i] = x[i] * factor;
  return product;
}

// Returns x after dropout, where x[0] is the element at (row, column).
template <int kWidth>
__device__ PackedVector<kWidth> ApplyDropout(const PackedVector<kWidth>& x,
                                             const DropoutArgs& dropout, int64_t row,
                                             int64_t column) {
  if (dropout.row_seeds == nullptr) return x;
  const DropoutSeed seed = dropout.GetRowSeed(row);
  PackedVector<kWidth> result;
  for (int i = 0; i < kWidth; ++i) {
    result[i] = x[i] * scalar::GetDropoutFactor(dropout, seed, static_cast<uint32_t>(column + i));
  }
  return result;
}

}  // namespace baton::raw
