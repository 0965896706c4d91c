// The kernel that quantizes a matrix to fp8, with the conventions of kernel_args.h. Must stay
// C++20.
#pragma once

#include <cstdint>

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

// cuBLASLt requires that this divides the reduction dimension and the output columns of an fp8
// GEMM.
inline constexpr int64_t kFp8Alignment = 16;

BATON_HOST_DEVICE constexpr int64_t PadToFp8Alignment(int64_t count) {
  return (count + kFp8Alignment - 1) / kFp8Alignment * kFp8Alignment;
}

// Returns the fp32 bits of the smallest power of two, at least 2^-63, that divides an absolute
// maximum into the finite range of `format`; or of NaN if that maximum is not finite. The lower
// bound keeps the product of two scales a normal number.
BATON_HOST_DEVICE constexpr uint32_t GetFp8ScaleBits(uint32_t max_abs_bits, Fp8Format format) {
  constexpr int kMantissaBits = 23;
  constexpr int kMinBiasedExponent = 127 - 63;
  if (max_abs_bits >= 0x7f800000) return 0x7fc00000;
  // The largest values are 1.75 * 2^8 and 1.75 * 2^15. A mantissa above 1.75 carries into the
  // exponent.
  const int biased_exponent = static_cast<int>((max_abs_bits + 0x1fffff) >> kMantissaBits) -
                              (format == Fp8Format::kE4M3 ? 8 : 15);
  return (biased_exponent < kMinBiasedExponent ? kMinBiasedExponent : biased_exponent)
         << kMantissaBits;
}

// Computes *scale from max |x| as GetFp8ScaleBits() does, and rounds x / *scale to the nearest
// value of `format`, with ties to even. All pointers are 16-byte aligned.
struct QuantizeFp8Args {
  int64_t row_count, column_count;  // kFp8Alignment divides column_count.
  Fp8Format format;
  const void* x;        // bf16 [row_count, column_count]
  uint8_t* values;      // Optional [row_count, column_count].
  uint8_t* transposed;  // Optional [column_count, PadToFp8Alignment(row_count)], padded with zeros.
  float* scale;
};

void RunKernel(const CpuContext&, const QuantizeFp8Args&);
void RunKernel(const CudaContext&, const QuantizeFp8Args&);

}  // namespace baton::raw
