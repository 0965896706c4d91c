// The weight gradient of a linear layer, as a job that the caller of the backward pass can defer.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

namespace baton {

// grad_buffer += out_grad^T @ x. It needs no communication, so a schedule can send the memory's
// gradient first, and run this while the rank would be idle.
struct DeferredWeightGrad {
  at::Tensor grad_buffer;  // Master type [out_features, in_features].
  at::Tensor out_grad;     // [row_count, out_features]
  at::Tensor x;            // [row_count, in_features]
  // Defined only for fp8 operands: the fp32 scalars by which their elements are multiplied.
  at::Tensor out_grad_scale, x_scale;
  // Keeps the operands' memory reserved, if they are views that don't own it.
  std::shared_ptr<const void> memory_owner;
};

// Receives deferred weight gradients during the backward pass.
using WeightGradSink = std::function<void(DeferredWeightGrad)>;

// Runs the GEMM of `job` on the current stream.
void RunWeightGrad(const DeferredWeightGrad& job);

}  // namespace baton
