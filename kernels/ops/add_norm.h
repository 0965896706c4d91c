// The fused op between two sublayers: bias, dropout, residual add, and LayerNorm or RMSNorm.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/op_types.h"

namespace baton {

// Returns sum = residual + dropout(sublayer_output.value + sublayer_output.bias) and norm(sum).
//   residual: master type [row_count, hidden_size], or undefined
//   normed_type: the type of the norm's output; the compute type or the master type
// If no gradient is required, each of sublayer_output.bias, norm.weight and norm.bias may be
// stacked as [group_count, hidden_size], with any strides: one vector for each of group_count equal
// consecutive groups of rows.
//
// If `residual` is undefined, it counts as zero and the result's residual is undefined too. That
// normalizes a sublayer's output in one pass from and to the compute type, as Gemma does:
//   value = ApplyAddNorm({}, sublayer_output, output_norm, compute_type).normed;
//   result = ApplyAddNorm(residual, {value}, next_norm, compute_type);
AddNormResult ApplyAddNorm(const at::Tensor& residual, const SublayerOutput& sublayer_output,
                           const NormOptions& norm, at::ScalarType normed_type);

}  // namespace baton
