#include "kernels/ops/rotary.h"

#include <ATen/ATen.h>

#include "base/logging.h"
#include "kernels/raw/qk_norm_args.h"
#include "kernels/reference/ops.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/runtime/stacked_vectors.h"

namespace baton {
namespace {

// The validated arguments of RoPE. Copies keep the tensors alive for the backward pass.
struct Rotation {
  int64_t head_count, head_dim;
  at::Tensor positions, cos_sin_table;

  // `x` and `out` must be contiguous; `out` may be undefined.
  raw::RotaryArgs MakeArgs(const at::Tensor& x, const at::Tensor& out,
                           bool is_inverse = false) const {
    return {.row_count = x.size(0),
            .column_count = x.size(1),
            .head_count = head_count,
            .head_dim = head_dim,
            .pair_count = cos_sin_table.size(2),
            .is_inverse = is_inverse,
            .positions = GetData<int64_t>(positions),
            .cos_sin_table = GetData<float>(cos_sin_table),
            .type = ToRawType(x.scalar_type()),
            .x = GetData(x),
            .out = GetData(out)};
  }

  at::Tensor Rotate(const at::Tensor& x, bool is_inverse) const {
    at::Tensor out = at::empty(x.sizes(), x.options());
    if (x.size(0) > 0) LaunchKernel(x.device(), MakeArgs(x, out, is_inverse));
    return out;
  }
};

at::Tensor ApplyRotation(const at::Tensor& x, const Rotation& rotation) {
  at::Tensor out = rotation.Rotate(x, /*is_inverse=*/false);
  if (!IsGradRequired({x})) return out;
  auto compute_grads = [rotation](const Tensors& /*saved*/, const Tensors& grads) {
    return Tensors{rotation.Rotate(grads[0], /*is_inverse=*/true)};
  };
  return AttachBackward(
      {out}, {.name = "rotary backward", .inputs = {x}, .compute_grads = compute_grads})[0];
}

// Returns `norm` if it applies to any head, and a disabled norm otherwise.
NormOptions RequireHeadNorm(const NormOptions& norm, int64_t head_count) {
  if (head_count == 0) return {};
  CHECK(norm.weight != nullptr && norm.is_rms_norm && norm.bias == nullptr)
      << "QK-norm needs an RMSNorm with a weight and no bias for both queries and keys";
  return norm;
}

QkNormOptions RequireQkNorm(const QkNormOptions& qk_norm, int64_t head_count) {
  if (!qk_norm.IsEnabled()) return {};
  CHECK(qk_norm.query_head_count >= 0 && qk_norm.query_head_count <= head_count)
      << "query_head_count " << qk_norm.query_head_count << " is not between 0 and head_count "
      << head_count;
  return {qk_norm.query_head_count, RequireHeadNorm(qk_norm.query_norm, qk_norm.query_head_count),
          RequireHeadNorm(qk_norm.key_norm, head_count - qk_norm.query_head_count)};
}

// `weight` is the validated master of norm.weight.
raw::HeadNorm ToRawNorm(const NormOptions& norm, const at::Tensor& weight) {
  return {GetData<float>(weight), GetGroupStride(weight), static_cast<float>(norm.weight_offset),
          static_cast<float>(norm.epsilon)};
}

// Saves only `x` for the backward pass, which recomputes the norms' statistics.
at::Tensor ApplyQkNormAndRotation(const at::Tensor& x, const Rotation& rotation,
                                  const QkNormOptions& qk_norm, int64_t rows_per_group) {
  const Tensors weights = {
      RequireContiguousVectors(GetMaster(qk_norm.query_norm.weight), rotation.head_dim),
      RequireContiguousVectors(GetMaster(qk_norm.key_norm.weight), rotation.head_dim)};
  // The options' Parameter pointers may dangle in the backward pass, which does not read them.
  const auto make_args = [=](const at::Tensor& input, const at::Tensor& output) {
    return raw::QkNormForwardArgs{.rotary = rotation.MakeArgs(input, output),
                                  .query_head_count = qk_norm.query_head_count,
                                  .query_norm = ToRawNorm(qk_norm.query_norm, weights[0]),
                                  .key_norm = ToRawNorm(qk_norm.key_norm, weights[1]),
                                  .rows_per_group = rows_per_group};
  };
  at::Tensor out = at::empty(x.sizes(), x.options());
  if (x.size(0) > 0) LaunchKernel(x.device(), make_args(x, out));
  if (!IsGradRequired({x, weights[0], weights[1]})) return out;

  auto compute_grads = [make_args, query_weight_grad = GetGrad(qk_norm.query_norm.weight),
                        key_weight_grad = GetGrad(qk_norm.key_norm.weight)](const Tensors& saved,
                                                                            const Tensors& grads) {
    const at::Tensor x_grad = at::empty(saved[0].sizes(), saved[0].options());
    if (x_grad.size(0) == 0) return Tensors{x_grad};
    LaunchKernel(x_grad.device(),
                 raw::QkNormBackwardArgs{.forward = make_args(saved[0], {}),
                                         .out_grad = GetData(grads[0]),
                                         .x_grad = GetData(x_grad),
                                         .query_weight_grad = GetData<float>(query_weight_grad),
                                         .key_weight_grad = GetData<float>(key_weight_grad)});
    return Tensors{x_grad};
  };
  return AttachBackward({out}, {.name = "rotary backward",
                                .inputs = {x},
                                .masters = weights,
                                .saved = {x},
                                .compute_grads = compute_grads})[0];
}

}  // namespace

at::Tensor ApplyRotaryEmbedding(const at::Tensor& x, const at::Tensor& positions,
                                const at::Tensor& cos_sin_table, int64_t head_count,
                                int64_t head_dim, const QkNormOptions& qk_norm) {
  RECORD_USER_SCOPE("rotary forward");
  const int64_t pair_count = cos_sin_table.size(2);
  CHECK_LE(2 * pair_count, head_dim) << "cos_sin_table has too many pairs";
  CHECK_LE(head_count * head_dim, x.size(1))
      << "x has too few columns for " << head_count << " heads";
  const QkNormOptions norms = RequireQkNorm(qk_norm, head_count);
  const at::Tensor query_weight = GetMaster(norms.query_norm.weight);
  const at::Tensor key_weight = GetMaster(norms.key_norm.weight);
  const int64_t rows_per_group = RequireRowGroups(x.size(0), {query_weight, key_weight},
                                                  IsGradRequired({x, query_weight, key_weight}));
  if (ShouldUseReference(x)) {
    return reference::ApplyRotaryEmbedding(x, positions, cos_sin_table, head_count, head_dim,
                                           norms);
  }
  const Rotation rotation = {
      head_count, head_dim, RequireIndices(positions, x.size(0), 0, cos_sin_table.size(0)),
      RequireContiguous(cos_sin_table, at::kFloat, {cos_sin_table.size(0), 2, pair_count})};
  return norms.IsEnabled() ? ApplyQkNormAndRotation(x.contiguous(), rotation, norms, rows_per_group)
                           : ApplyRotation(x.contiguous(), rotation);
}

}  // namespace baton
