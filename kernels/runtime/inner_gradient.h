// Gradients as part of a forward pass, for memories that are trained at test time.
#pragma once

#include <functional>

#include "kernels/runtime/autograd.h"

namespace baton {

// Returns a loss of any shape, whose elements are summed.
using InnerLossFunction = std::function<at::Tensor(const Tensors& inputs)>;

// Calls `compute_loss` once, on aliases of `inputs`, and returns the loss's gradient with respect
// to each. The tensors that `compute_loss` captures count as constants, even if they were computed
// from `inputs`. The loss must depend on every alias.
//
// With grad mode enabled, the results are differentiable with respect to `inputs` and the captured
// tensors. Otherwise they have the same values and no autograd graph. The call changes no weight's
// gradient. It runs on the calling thread and its current stream, so a CUDA graph can capture it.
//
// Between the aliases and the loss, `compute_loss` may use ATen ops and ApplyLinear(). An op with a
// hand-written backward pass (AttachBackward()) throws there.
Tensors ComputeInnerGradients(const Tensors& inputs, const InnerLossFunction& compute_loss);

// Returns true while this thread runs an InnerLossFunction.
bool IsInsideInnerLoss();

}  // namespace baton
