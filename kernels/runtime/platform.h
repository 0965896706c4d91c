// Process-wide initialization for the kernels, and hardware capability queries.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/cpu/matrix_unit.h"

namespace baton {

// Sets the CPU thread count, makes attention use FindMatrixUnit(), and installs a host allocator
// that reuses freed buffers, so that a steady-state step causes no page faults. Call it once,
// before creating any tensor.
void InitializeKernels(int thread_count);

// Returns the CPU's bf16 matrix unit (AMX, through LibTorch's brgemm), or null if it has none.
const raw::MatrixUnit* FindMatrixUnit();

// Returns the major compute capability of a GPU, such as 9 for Hopper, or 0 for the CPU.
int GetComputeCapabilityMajor(at::Device device);

// Returns true if bf16 GEMMs are faster than fp32 GEMMs on `device`.
bool HasFastBf16(at::Device device);

}  // namespace baton
