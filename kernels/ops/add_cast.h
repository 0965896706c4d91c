// The fused op between two layers whose memory reads the residual: bias, dropout, residual add, and
// copies of the sum in the compute type. It is one pass over the rows in each direction.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/memory_op_types.h"
#include "kernels/runtime/op_types.h"

namespace baton {

// Returns sum = residual + dropout(sublayer_output.value + sublayer_output.bias), and the copies
// that `options` requests. `residual` is master type [row_count, hidden_size]. The bias may be
// stacked (runtime/stacked_vectors.h). The results may share memory with each other and with
// `residual`, so they must not be modified.
AddCastResult ApplyAddCast(const at::Tensor& residual, const SublayerOutput& sublayer_output,
                           const AddCastOptions& options);

}  // namespace baton
