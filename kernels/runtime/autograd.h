// Connects an op to LibTorch's autograd. The op computes its outputs with raw kernels, which
// autograd does not record, and then calls AttachBackward() with its backward pass as a closure.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <initializer_list>
#include <vector>

namespace baton {

using Tensors = std::vector<at::Tensor>;

// Returns true if grad mode is enabled and any of `inputs` requires a gradient. Undefined tensors
// are ignored.
bool IsGradRequired(std::initializer_list<at::Tensor> inputs);

// The backward pass of one op call.
struct BackwardSpec {
  const char* name;  // The name that OpProfiler reports.
  // The op's differentiable inputs, and the master weights of its parameters. Any may be undefined.
  Tensors inputs;
  Tensors masters;
  // The activations that compute_grads needs (save_for_backward). Autograd frees them after the
  // backward pass, whereas the closure's captures live as long as the node.
  Tensors saved;
  // Returns one gradient per element of `inputs`, and accumulates parameter gradients directly into
  // their buffers. `grads` has one contiguous or undefined gradient per output; at least one is
  // defined.
  std::function<Tensors(const Tensors& saved, const Tensors& grads)> compute_grads;
};

// Returns `outputs` with a new autograd node, which runs `backward`, as their grad_fn. `outputs`
// must be newly allocated tensors without autograd history.
Tensors AttachBackward(const Tensors& outputs, BackwardSpec backward);

}  // namespace baton
