// Helpers with which an op validates its tensors, converts them to raw kernel arguments, and
// dispatches to the CPU or CUDA backend.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <functional>

#include "kernels/raw/kernel_args.h"
#include "kernels/runtime/dropout.h"
#include "kernels/runtime/parameters.h"

namespace baton {

// Returns true if an op on `x` must use its implementation in reference/: raw kernels lack fp64.
inline bool ShouldUseReference(const at::Tensor& x) { return x.scalar_type() == at::kDouble; }

// `type` must be fp32 or bf16.
raw::DataType ToRawType(at::ScalarType type);
// The result points into dropout.row_seeds, which must be contiguous and outlive it.
raw::DropoutArgs ToRawDropout(const DropoutOptions& dropout);

// Returns the data pointer of `tensor`, or null if it is undefined.
template <typename T = void>
T* GetData(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(tensor.data_ptr()) : nullptr;
}

// These return an undefined tensor if `parameter` is null.
inline at::Tensor GetMaster(const Parameter* parameter) {
  return parameter != nullptr ? parameter->master : at::Tensor();
}
inline at::Tensor GetGrad(const Parameter* parameter) {
  return parameter != nullptr ? parameter->grad : at::Tensor();
}

// Returns `tensor` in contiguous layout; an undefined tensor is returned as is. Throws
// std::logic_error unless it has the given `type` and `sizes`. The raw kernels check no bounds, so
// this is their only protection against out-of-bounds access.
at::Tensor RequireContiguous(const at::Tensor& tensor, at::ScalarType type, at::IntArrayRef sizes);
// RequireContiguous() for int64 [row_count]. On the CPU, also checks low <= index < high.
at::Tensor RequireIndices(const at::Tensor& indices, int64_t row_count, int64_t low, int64_t high);
// Applies RequireContiguous() to dropout.row_seeds, int64 [row_count], if dropout is enabled.
DropoutOptions RequireDropoutSeeds(DropoutOptions dropout, int64_t row_count);

// Calls `function` with a context for the current stream of the CUDA `device`.
void RunWithCudaContext(at::Device device,
                        const std::function<void(const raw::CudaContext&)>& function);

// Runs the raw kernel for `args` on the backend of `device`.
template <typename Args>
void LaunchKernel([[maybe_unused]] at::Device device, const Args& args) {
#ifdef BATON_CUDA
  if (device.is_cuda()) {
    RunWithCudaContext(device, [&](const raw::CudaContext& context) { RunKernel(context, args); });
    return;
  }
#endif
  RunKernel(raw::CpuContext(), args);
}

// Returns the dropout multipliers, 0 or 1 / (1 - probability), as [row_count, column_count], for
// the reference implementations. On the CPU they come from scalar code, independently of the SIMD
// kernels. See raw::DropoutArgs::GetRowSeed() for `mask_index`.
at::Tensor MakeDropoutFactors(const DropoutOptions& dropout, int64_t column_count,
                              const at::TensorOptions& options, uint64_t mask_index = 0);

}  // namespace baton
