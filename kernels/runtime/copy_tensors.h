// Copies lists of tensors with few kernel launches.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/autograd.h"

namespace baton {

// Copies sources[i] into destinations[i], without autograd. An undefined source stands for zeros,
// and an undefined destination is skipped.
void CopyTensors(const Tensors& destinations, const Tensors& sources);

// Returns contiguous copies without autograd history. An undefined tensor stays undefined.
Tensors CloneTensors(const Tensors& sources);

// Returns an uninitialized contiguous tensor like each of `examples` that is defined.
Tensors AllocateLike(const Tensors& examples);

}  // namespace baton
