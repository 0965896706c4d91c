// bf16 attention through cuDNN. It takes the arguments of the CPU kernels, and like them reads and
// writes the packed matrices in place. The differences:
//   - log_sum_exps is [batch_size, query_head_count, query_count] of the plan's shape.
//   - cuDNN draws its own dropout masks. They depend on the seed of row 0, the site and the shape.
//   - The gradient of q is accumulated with atomics, so it is not bitwise reproducible.
// The functions are thread-safe, and exist only if BATON_CUDNN is defined.
#pragma once

#include <memory>

#include "kernels/raw/attention_args.h"
#include "kernels/raw/cudnn_attention_shape.h"

namespace baton::raw {

// The compiled forward and backward passes of one shape on one device.
struct CudnnAttentionPlan;
using SharedCudnnPlan = std::shared_ptr<const CudnnAttentionPlan>;

// Returns the cached plan for the current device, or builds it, which takes about a second and must
// not happen during a CUDA graph capture. Returns null if cuDNN refuses either pass.
SharedCudnnPlan FindCudnnAttentionPlan(const CudnnAttentionShape& shape);

void RunKernel(const CudaContext&, const SharedCudnnPlan&, const AttentionForwardArgs&);
void RunKernel(const CudaContext&, const SharedCudnnPlan&, const AttentionBackwardArgs&);

}  // namespace baton::raw
