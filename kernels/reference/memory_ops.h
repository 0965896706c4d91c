// Reference implementations of ops/add_cast.h and ops/associative_memory.h; see ops.h.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/memory_op_types.h"
#include "kernels/runtime/op_types.h"

namespace baton::reference {

AddCastResult ApplyAddCast(const at::Tensor& residual, const SublayerOutput& sublayer_output,
                           const AddCastOptions& options);

AssociativeReadResult ReadAssociativeMemory(const at::Tensor& x,
                                            const AssociativeMemoryWeights& weights,
                                            const AssociativeState& state);

AssociativeState WriteAssociativeMemory(const at::Tensor& y,
                                        const AssociativeMemoryWeights& weights,
                                        const AssociativeState& state);

}  // namespace baton::reference
