// Quantization to fp8 with current per-tensor scaling: the scale depends only on the tensor itself,
// so recomputation and resuming reproduce it. It is a power of two, so dividing by it rounds
// nothing, and a row's values do not depend on the other rows unless they become subnormal.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/raw/fp8_args.h"

namespace baton {

// A matrix whose elements are those of `values` times `scale`. Either layout may be undefined.
struct ScaledMatrix {
  at::Tensor values;      // [row_count, column_count]
  at::Tensor transposed;  // [column_count, row_count]. In fp8, zeros pad its rows to kFp8Alignment.
  at::Tensor scale;       // An fp32 scalar on the same device; undefined unless the type is fp8.
};

inline bool IsFp8(const at::Tensor& x) {
  return x.scalar_type() == at::kFloat8_e4m3fn || x.scalar_type() == at::kFloat8_e5m2;
}

inline raw::Fp8Format ToRawFp8Format(at::ScalarType fp8_type) {
  return fp8_type == at::kFloat8_e5m2 ? raw::Fp8Format::kE5M2 : raw::Fp8Format::kE4M3;
}

// Allocates the scale and the requested contiguous layouts for the shape and device of `x`.
ScaledMatrix AllocateFp8Matrix(const at::Tensor& x, at::ScalarType fp8_type, bool has_values,
                               bool has_transposed);

// Quantizes x, bf16 [row_count, a multiple of kFp8Alignment], into `result`, which comes from
// AllocateFp8Matrix(). If an element is not finite, the scale and all values are NaN.
void QuantizeToFp8(const at::Tensor& x, const ScaledMatrix& result);

}  // namespace baton
