// The input of the first layer: token and position embedding lookup, fused with dropout.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/runtime/dropout.h"
#include "kernels/runtime/parameters.h"

namespace baton {

// Returns [row_count, hidden_size] in the master type. Row r is dropout(embedding +
// position_table[positions[r]]). With i = source_indices[r], the embedding is token_scale *
// token_table[i] if i >= 0, and extra_embeddings[-1 - i] if i < 0.
//   source_indices, positions: int64 [row_count]
//   extra_embeddings: master type [extra_row_count, hidden_size], such as memory tokens, or
//     undefined; differentiable, and each row is used at most once
//   position_table: null for backbones without learned position embeddings
// The master of a frozen table may have the compute type.
at::Tensor ComputeEmbeddings(const at::Tensor& source_indices, const at::Tensor& positions,
                             const at::Tensor& extra_embeddings, const Parameter& token_table,
                             const Parameter* position_table, const DropoutOptions& dropout,
                             double token_scale = 1);

}  // namespace baton
