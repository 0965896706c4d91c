// GEMM through oneDNN, which on x86 is faster than LibTorch's default BLAS and can accumulate bf16
// products into an fp32 output.
// It implements TryRunKernel() for GemmArgs, which returns false in a build without oneDNN.
#pragma once

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

// Returns true if the GEMM sums over the activations' rows, so that their count is k and not m.
// The other accumulating GEMMs are LoRA's, where `a` is row-major, and k is a rank.
inline bool IsWeightGradient(const GemmArgs& args) {
  return args.accumulate && args.c_type == DataType::kFloat32 &&
         (args.a.column_stride != 1 || args.k >= args.m);
}

// Returns true if this build includes oneDNN and the CPU has the instructions for its bf16 GEMM.
bool HasFastOneDnnBf16();

// Returns the size of an operand b [k, n] in oneDNN's blocked layout, or 0 if there is no such
// layout. A GEMM that is not given GemmArgs::packed_b converts b to it in every call.
int64_t GetPackedOperandBytes(DataType type, int64_t k, int64_t n);

// Writes GetPackedOperandBytes() bytes, which must be positive, to `packed_b`.
void PackOneDnnOperand(DataType type, int64_t k, int64_t n, MatrixView b, void* packed_b);

}  // namespace baton::raw
