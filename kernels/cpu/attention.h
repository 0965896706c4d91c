// The CPU attention kernels. Each (sequence, KV head) pair is one task for one thread, so results
// are bitwise independent of the thread count and of the other sequences.
#pragma once

#include "kernels/cpu/matrix_unit.h"
#include "kernels/raw/attention_args.h"

namespace baton::raw {

// Makes all later calls run their bf16 GEMMs on `matrix_unit`, or on the SIMD units if it is null,
// which is the default. The two differ only in the order of summation.
void SetAttentionMatrixUnit(const MatrixUnit* matrix_unit);

void RunKernel(const CpuContext&, const AttentionForwardArgs&);
void RunKernel(const CpuContext&, const AttentionBackwardArgs&);

}  // namespace baton::raw
