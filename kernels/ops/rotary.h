// Rotary position embedding (RoPE), optionally fused with QK-norm. As in Llama, element i of a head
// is paired with element i + pair_count.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "kernels/runtime/op_types.h"

namespace baton {

// Rotates the first 2 * pair_count elements of the first `head_count` heads of each row, and copies
// all other columns unchanged.
//   x: compute type [row_count, column_count], with column_count >= head_count * head_dim
//   positions: int64 [row_count]
//   cos_sin_table: master type [position_count, 2, pair_count], cosines then sines, with
//     2 * pair_count <= head_dim
//   qk_norm: if enabled, each of the `head_count` heads is normalized before it is rotated. Its
//     query_head_count is that of the model for x = [q|k|v] or q, and 0 for x = [k|v]. If no
//     gradient is required, each weight may be stacked as [group_count, head_dim], with any
//     strides: one vector for each of group_count equal consecutive groups of rows.
at::Tensor ApplyRotaryEmbedding(const at::Tensor& x, const at::Tensor& positions,
                                const at::Tensor& cos_sin_table, int64_t head_count,
                                int64_t head_dim, const QkNormOptions& qk_norm = {});

}  // namespace baton
