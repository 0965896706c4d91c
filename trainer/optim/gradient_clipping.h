// Gradient clipping by the global norm, as in torch.nn.utils.clip_grad_norm_.
#pragma once

#include <ATen/ATen.h>

namespace baton {

// Returns the device scalar by which the update rules multiply the gradient, so that its norm is at
// most `max_norm`; 0 disables clipping. The result is NaN if `gradient_norm` is not finite, which
// makes the rules skip the update without a device synchronization.
inline at::Tensor ComputeClipScale(const at::Tensor& gradient_norm, double max_norm) {
  at::Tensor scale = gradient_norm * 0;  // NaN for an infinite or NaN norm.
  scale += max_norm > 0 ? (max_norm / (gradient_norm + 1e-6)).clamp_max(1)
                        : at::ones_like(gradient_norm);
  return scale;
}

}  // namespace baton
