// Matrix multiplication (GEMM) of tensors through the backend's fastest library: oneDNN or
// cuBLASLt.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/raw/kernel_args.h"

namespace baton {

// In the next three functions, a [m, k] and b [k, n] have the same type and any strides, and c [m,
// n] has contiguous rows. All may have a leading batch dimension, whose stride in c must be m times
// its row stride. These functions are not differentiable.

// c = a @ b + bias. c has the type of the operands or, if `bias` is undefined, their master type.
void RunGemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
             const at::Tensor& bias = {});

// c += a @ b, where c has the type of the operands or their master type.
void AccumulateGemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c);

// Returns a @ b + bias in a new tensor of the operands' type.
at::Tensor ComputeGemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias = {});

// All tensors are optional.
struct GemmOptions {
  at::Tensor bias;          // [n], or [batch_size, n] with any batch stride. The type of c.
  bool accumulate = false;  // As in AccumulateGemm().
  // For fp8 operands (ops/fp8.h), whose result is bf16, or fp32 if `accumulate`. A GPU requires a
  // row-major, b column-major, n and k multiples of 16, and no batch dimension or epilogue.
  at::Tensor a_scale, b_scale;
  at::Tensor packed_b;  // A copy of b from PackGemmOperand(), to read instead of b.
};

// The arguments of raw::GemmEpilogue. With a batch dimension, both tensors must be undefined.
struct EpilogueOptions {
  raw::GemmEpilogue kind = raw::GemmEpilogue::kNone;
  at::Tensor gelu_input;  // Contiguous, with the shape and type of c.
  at::Tensor bias_grad;   // fp32 [n]
};

// The general form of RunGemm() and AccumulateGemm().
void RunGemmWithOptions(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
                        const GemmOptions& options);

// The general form of ComputeGemm(). If the library cannot fuse the epilogue, it runs as a separate
// activation kernel. Epilogues do not support fp64.
at::Tensor ComputeGemmWithOptions(const at::Tensor& a, const at::Tensor& b,
                                  const GemmOptions& options, const EpilogueOptions& epilogue = {});

// Copies the CPU matrix b [k, n] into `packed_b` in oneDNN's blocked layout, and allocates
// `packed_b` first if it is undefined. It stays undefined if oneDNN has no such layout for b.
void PackGemmOperand(const at::Tensor& b, at::Tensor& packed_b);

// Returns a [batch_size, m, k] @ b [batch_size, k, n], like at::bmm. Unlike the functions above, it
// is differentiable.
at::Tensor ComputeBatchedGemm(const at::Tensor& a, const at::Tensor& b);

}  // namespace baton
