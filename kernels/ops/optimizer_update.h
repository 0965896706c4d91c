// Fused optimizer kernels over the flat buffers. None of them synchronizes with the device.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/op_types.h"
#include "kernels/runtime/parameters.h"

namespace baton {

// Returns the L2 norm of `grad`, which has the master type, as a scalar tensor of the same type and
// device.
at::Tensor ComputeGradientNorm(const at::Tensor& grad);

// Updates a contiguous parameter in one pass: multiplies its gradient by the device scalar
// `grad_scale`, updates the master weights and both moments like torch.optim.AdamW, refreshes the
// compute copy and zeroes the gradient. If `grad_scale` is NaN, it only zeroes the gradient.
void ApplyAdamWUpdate(const Parameter& parameter, const at::Tensor& first_moment,
                      const at::Tensor& second_moment, const at::Tensor& grad_scale,
                      const AdamWOptions& options);

// Sets master = master * decay_factor - learning_rate * direction, refreshes the compute copy and
// zeroes the gradient. If `grad_scale` is NaN, it only zeroes the gradient; any other value of
// `grad_scale` is ignored.
void ApplySgdUpdate(const Parameter& parameter, const at::Tensor& direction,
                    const at::Tensor& grad_scale, double decay_factor, double learning_rate);

}  // namespace baton
