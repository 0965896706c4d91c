// The interface to a processor's matrix unit (Intel AMX). The kernels do not depend on LibTorch, so
// runtime/platform.cc supplies the implementation.
#pragma once

#include <cstdint>

namespace baton::raw {

// c [m, n] = a [m, k] @ b [k, n], or c += a @ b, with bf16 operands and fp32 sums, as oneDNN's
// brgemm defines it. `k` is even, and b has the VNNI layout, which interleaves pairs of rows:
//   a(i, l) = a[i * lda + l]                          lda >= k
//   b(l, j) = b[(l / 2 * ldb + j) * 2 + l % 2]        ldb >= n
//   c(i, j) = c[i * ldc + j]                          ldc >= n
struct MatrixUnitGemmArgs {
  int64_t m, n, k, lda, ldb, ldc;
  bool accumulate;
  const void* a;
  const void* b;
  float* c;
};

struct MatrixUnit {
  // Runs on the calling thread. Each thread generates and keeps machine code for each distinct
  // (m, n, k, lda, ldb, ldc, accumulate), so none of these may grow with the sequence length.
  void (*run_gemm)(const MatrixUnitGemmArgs&);
  // A thread calls this after its last run_gemm() and before any other code uses the unit, because
  // run_gemm() assumes that the tile configuration is unchanged since its previous call.
  void (*release_tiles)();
};

}  // namespace baton::raw
