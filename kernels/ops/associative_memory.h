// The read and the write of ARMT's associative memory. Its state is the matrix A and the key sum z.
// With phi, the DPFP feature map (Schlag et al., 2021), optionally scaled to unit norm:
//
//   read, for each row x    k = phi(W_q x)   n = k . z + eps   returns k A / n
//   write, for each row y   k = phi(W_k y)   n = k . z + eps   A += k^T beta (W_v y - k A / n)
//                           beta = sigmoid(w_b y + b)          z += gamma k
//
// All rows write against the previous A and z. gamma = clamp(1 - n / |k|^2, 0, 1) is the fraction
// of k that z does not contain yet. It has no gradient, and is 1 if z is zero.
// AssociativeMemoryOptions can replace gamma and n by constants.
//
// The projections and the read's k A have operands in the compute type, like a block's GEMMs. The
// features and all of the write's arithmetic on the state are in the master type, because errors in
// the state accumulate over segments. A read of one row per sample is in the master type too.
//
// `x` and `y` are compute type [batch_size, row_count, hidden_size], with no size zero.
// ApplyLinear() describes `weight_grad_sink`.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/ops/weight_grad.h"
#include "kernels/runtime/memory_op_types.h"

namespace baton {

AssociativeReadResult ReadAssociativeMemory(const at::Tensor& x,
                                            const AssociativeMemoryWeights& weights,
                                            const AssociativeState& state,
                                            const WeightGradSink* weight_grad_sink);

// Returns the next state in new tensors. The three projections are one GEMM, which needs no copy of
// the weights if `key`, `value` and `gate` are adjacent in their ParameterStore, in that order.
AssociativeState WriteAssociativeMemory(const at::Tensor& y,
                                        const AssociativeMemoryWeights& weights,
                                        const AssociativeState& state,
                                        const WeightGradSink* weight_grad_sink);

}  // namespace baton
