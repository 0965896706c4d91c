// The MLP's fused bias and activation function.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/op_types.h"
#include "kernels/runtime/parameters.h"

namespace baton {

// Returns activation(x + bias) for x [row_count, column_count] in the compute type. `bias`
// [column_count] may be null. If no gradient is required, it may be stacked as [group_count,
// column_count], with any strides: one vector for each of group_count equal consecutive groups of
// rows.
at::Tensor ApplyActivation(const at::Tensor& x, const Parameter* bias, Activation activation);

// The backward pass of ApplyActivation(), for fused ops. Returns the gradient of x and accumulates
// the bias gradient into `bias_grad`. If `out` is defined, the forward output is recomputed into
// it; it may alias `out_grad`. All tensors must be contiguous; `bias` (a master weight) and
// `bias_grad` may be undefined. Does not support fp64.
at::Tensor ComputeActivationGrad(const at::Tensor& x, const at::Tensor& bias, Activation activation,
                                 const at::Tensor& out_grad, const at::Tensor& bias_grad,
                                 const at::Tensor& out);

}  // namespace baton
