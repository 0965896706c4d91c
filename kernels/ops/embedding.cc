#include "kernels/ops/embedding.h"

#include <ATen/ATen.h>

#include "kernels/reference/ops.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"

namespace baton {

at::Tensor ComputeEmbeddings(const at::Tensor& source_indices, const at::Tensor& positions,
                             const at::Tensor& extra_embeddings, const Parameter& token_table,
                             const Parameter* position_table, const DropoutOptions& dropout,
                             double token_scale) {
  RECORD_USER_SCOPE("embed forward");
  const at::Tensor& token_weights = token_table.master;
  if (ShouldUseReference(token_weights)) {
    return reference::ComputeEmbeddings(source_indices, positions, extra_embeddings, token_table,
                                        position_table, dropout, token_scale);
  }
  const int64_t row_count = source_indices.size(0);
  if (token_weights.scalar_type() != at::kFloat) {
    // A frozen table has no master copy, so the kernel gets one of only the rows that it reads.
    const at::Tensor rows = token_weights.index_select(0, source_indices.clamp_min(0));
    return ComputeEmbeddings(at::where(source_indices < 0, source_indices,
                                       at::arange(row_count, source_indices.options())),
                             positions, extra_embeddings, {.master = rows.to(at::kFloat)},
                             position_table, dropout, token_scale);
  }
  if (position_table != nullptr && position_table->master.scalar_type() != at::kFloat) {
    const Parameter rows = {.master =
                                position_table->master.index_select(0, positions).to(at::kFloat)};
    return ComputeEmbeddings(source_indices, at::arange(row_count, positions.options()),
                             extra_embeddings, token_table, &rows, dropout, token_scale);
  }
  const int64_t hidden_size = token_weights.size(1);
  const int64_t extra_row_count = extra_embeddings.defined() ? extra_embeddings.size(0) : 0;
  const at::Tensor checked_extra =
      RequireContiguous(extra_embeddings, at::kFloat, {extra_row_count, hidden_size});
  const at::Tensor checked_source_indices =
      RequireIndices(source_indices, row_count, -extra_row_count, token_weights.size(0));
  const at::Tensor checked_positions =
      position_table != nullptr
          ? RequireIndices(positions, row_count, 0, position_table->master.size(0))
          : at::Tensor();
  const DropoutOptions checked_dropout = RequireDropoutSeeds(dropout, row_count);
  at::Tensor out = at::empty({row_count, hidden_size}, token_weights.options());
  if (row_count > 0) {
    LaunchKernel(out.device(), raw::EmbeddingForwardArgs{
                                   .row_count = row_count,
                                   .hidden_size = hidden_size,
                                   .source_indices = GetData<int64_t>(checked_source_indices),
                                   .positions = GetData<int64_t>(checked_positions),
                                   .dropout = ToRawDropout(checked_dropout),
                                   .extra_embeddings = GetData<float>(checked_extra),
                                   .token_table = GetData<float>(token_weights),
                                   .position_table = GetData<float>(GetMaster(position_table)),
                                   .out = GetData<float>(out),
                                   .token_scale = static_cast<float>(token_scale)});
  }
  if (!IsGradRequired({extra_embeddings, token_weights, GetMaster(position_table)})) return out;

  auto compute_grads = [=, token_table_grad = token_table.grad,
                        position_table_grad = GetGrad(position_table)](const Tensors& saved,
                                                                       const Tensors& grads) {
    const at::Tensor extra_embeddings_grad =
        at::zeros({extra_row_count, hidden_size}, grads[0].options());
    if (row_count == 0) return Tensors{extra_embeddings_grad};
    LaunchKernel(
        extra_embeddings_grad.device(),
        raw::EmbeddingBackwardArgs{.row_count = row_count,
                                   .hidden_size = hidden_size,
                                   .source_indices = GetData<int64_t>(saved[0]),
                                   .positions = GetData<int64_t>(saved[1]),
                                   .dropout = ToRawDropout(checked_dropout),
                                   .out_grad = GetData<float>(grads[0]),
                                   .extra_embeddings_grad = GetData<float>(extra_embeddings_grad),
                                   .token_table_grad = GetData<float>(token_table_grad),
                                   .position_table_grad = GetData<float>(position_table_grad),
                                   .token_scale = static_cast<float>(token_scale)});
    return Tensors{extra_embeddings_grad};
  };
  return AttachBackward({out}, {.name = "embed backward",
                                .inputs = {checked_extra},
                                .masters = {token_weights, GetMaster(position_table)},
                                .saved = {checked_source_indices, checked_positions},
                                .compute_grads = compute_grads})[0];
}

}  // namespace baton
