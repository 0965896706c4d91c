#include "kernels/ops/attention.h"

#include <ATen/ATen.h>

#include "base/logging.h"
#include "kernels/cpu/attention.h"
#include "kernels/ops/fused_attention.h"
#include "kernels/ops/partial_attention.h"
#include "kernels/reference/attention.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"

namespace baton {
namespace {

// In this file, `matrices` is {q, kv} or {qkv}, all contiguous. In both cases q is the leading
// columns of matrices.front(), and k and v are the trailing columns of matrices.back().

AttentionInputs SplitQkv(const Tensors& matrices, const AttentionHeads& heads) {
  const auto unflatten_heads = [&](const at::Tensor& x) {
    return x.unflatten(1, {x.size(1) / heads.head_dim, heads.head_dim});
  };
  // The backward pass of split is one concatenation; that of each slice would fill a full-size
  // tensor.
  if (matrices.size() == 1) {
    const Tensors qkv =
        unflatten_heads(matrices[0])
            .split_with_sizes({heads.query_head_count, heads.kv_head_count, heads.kv_head_count},
                              1);
    return {qkv[0], qkv[1], qkv[2]};
  }
  const Tensors kv = unflatten_heads(matrices[1]).split(heads.kv_head_count, 1);
  return {unflatten_heads(matrices[0]), kv[0], kv[1]};
}

// Returns a raw view of the columns of `matrix` from `first_column` on.
raw::HeadMatrix MakeHeadMatrix(const at::Tensor& matrix, int64_t first_column = 0) {
  if (matrix.size(0) == 0) return {nullptr, 0};
  return {GetData<char>(matrix) + first_column * matrix.element_size(), matrix.size(1)};
}

// Validates the offsets, which the CPU kernel uses for reads and writes without bounds checks.
void CheckOffsets(const PackedSequences& sequences, int64_t query_row_count,
                  int64_t key_row_count) {
  const int32_t* query_offsets = GetData<int32_t>(sequences.query_offsets);
  const int32_t* key_offsets = GetData<int32_t>(sequences.key_offsets);
  const int64_t sequence_count = sequences.query_offsets.size(0) - 1;
  CHECK_GE(sequence_count, 0) << "query_offsets is empty";
  CHECK_EQ(query_offsets[0], 0) << "query_offsets must start at 0";
  CHECK_EQ(key_offsets[0], 0) << "key_offsets must start at 0";
  CHECK_EQ(query_offsets[sequence_count], query_row_count) << "query_offsets must cover all rows";
  CHECK_EQ(key_offsets[sequence_count], key_row_count) << "key_offsets must cover all rows";
  for (int64_t i = 0; i < sequence_count; ++i) {
    const int64_t query_count = query_offsets[i + 1] - query_offsets[i];
    const int64_t key_count = key_offsets[i + 1] - key_offsets[i];
    CHECK_GE(query_count, 0) << "query_offsets decreases at sequence " << i;
    CHECK_LE(query_count, key_count) << "sequence " << i << " has more queries than keys";
    CHECK_LE(query_count, sequences.max_query_count) << "sequence " << i << " has too many queries";
    CHECK_LE(key_count, sequences.max_key_count) << "sequence " << i << " has too many keys";
  }
}

// Runs the CPU kernel or cuDNN, which both access the packed matrices in place. It is also the
// closure of the backward pass.
struct PackedAttention {
  AttentionHeads heads;
  PackedSequences sequences;
  DropoutOptions dropout;
  raw::SharedCudnnPlan cudnn_plan;  // Null on the CPU.

  template <typename Args>
  void LaunchAttentionKernel([[maybe_unused]] at::Device device, const Args& args) const {
#ifdef BATON_CUDNN
    if (cudnn_plan != nullptr) {
      RunWithCudaContext(
          device, [&](const raw::CudaContext& context) { RunKernel(context, cudnn_plan, args); });
      return;
    }
#endif
    RunKernel(raw::CpuContext(), args);
  }

  raw::QkvMatrices GetQkvMatrices(const Tensors& matrices) const {
    const at::Tensor& kv = matrices.back();
    const int64_t column_count = heads.kv_head_count * heads.head_dim;
    return {MakeHeadMatrix(matrices.front()), MakeHeadMatrix(kv, kv.size(1) - 2 * column_count),
            MakeHeadMatrix(kv, kv.size(1) - column_count)};
  }

  raw::AttentionForwardArgs MakeForwardArgs(const Tensors& matrices, const at::Tensor& out,
                                            const at::Tensor& log_sum_exps) const {
    return {.sequence_count = sequences.query_offsets.size(0) - 1,
            .query_head_count = heads.query_head_count,
            .kv_head_count = heads.kv_head_count,
            .head_dim = heads.head_dim,
            .query_offsets = GetData<int32_t>(sequences.query_offsets),
            .key_offsets = GetData<int32_t>(sequences.key_offsets),
            .is_causal = sequences.is_causal,
            .window = GetEffectiveWindow(heads, sequences).value_or(0),
            .scale = static_cast<float>(heads.GetScale()),
            .dropout = ToRawDropout(dropout),
            .type = ToRawType(out.scalar_type()),
            .qkv = GetQkvMatrices(matrices),
            .out = MakeHeadMatrix(out),
            .log_sum_exps = GetData<float>(log_sum_exps)};
  }

  // `log_sum_exps` is an fp32 buffer in the layout of the kernel.
  at::Tensor RunForward(const Tensors& matrices, const at::Tensor& log_sum_exps) const {
    const at::Tensor& q = matrices.front();
    at::Tensor out = at::empty({q.size(0), heads.query_head_count * heads.head_dim}, q.options());
    LaunchAttentionKernel(q.device(), MakeForwardArgs(matrices, out, log_sum_exps));
    if (!IsGradRequired({q, matrices.back()})) return out;
    Tensors saved = {out, log_sum_exps};
    saved.insert(saved.end(), matrices.begin(), matrices.end());
    return AttachBackward({out}, {.name = "attention backward",
                                  .inputs = matrices,
                                  .saved = saved,
                                  .compute_grads = *this})[0];
  }

  // The backward pass. `saved` is {out, log_sum_exps, matrices...}.
  Tensors operator()(const Tensors& saved, const Tensors& grads) const {
    const Tensors matrices(saved.begin() + 2, saved.end());
    Tensors matrix_grads;
    for (const at::Tensor& x : matrices) matrix_grads.push_back(at::empty(x.sizes(), x.options()));
    LaunchAttentionKernel(
        grads[0].device(),
        raw::AttentionBackwardArgs{MakeForwardArgs(matrices, saved[0], saved[1]),
                                   MakeHeadMatrix(grads[0]), GetQkvMatrices(matrix_grads)});
    return matrix_grads;
  }
};

// Validates the arguments and runs the reference (fp64), CUDA or CPU implementation.
// `log_sum_exps` is that of reference::ComputeAttention().
at::Tensor DispatchAttention(const Tensors& matrices, const AttentionHeads& heads,
                             PackedSequences sequences, const DropoutOptions& dropout,
                             at::Tensor* log_sum_exps = nullptr) {
  RECORD_USER_SCOPE("attention forward");
  CHECK_GT(heads.head_dim, 0);
  CHECK(heads.kv_head_count > 0 && heads.query_head_count % heads.kv_head_count == 0)
      << "kv_head_count " << heads.kv_head_count << " does not divide query_head_count "
      << heads.query_head_count;
  CHECK_GT(heads.window.value_or(1), 0) << "window must be positive";
  CHECK_GT(heads.GetScale(), 0) << "scale must be positive";
  const at::Tensor& q = matrices.front();
  sequences.query_offsets =
      RequireContiguous(sequences.query_offsets, at::kInt, {sequences.query_offsets.numel()});
  sequences.key_offsets =
      RequireContiguous(sequences.key_offsets, at::kInt, sequences.query_offsets.sizes());
  const DropoutOptions checked_dropout = RequireDropoutSeeds(dropout, q.size(0));
  if (q.is_cpu()) CheckOffsets(sequences, q.size(0), matrices.back().size(0));
  if (ShouldUseReference(q)) {
    return reference::ComputeAttention(SplitQkv(matrices, heads), heads, sequences, checked_dropout,
                                       log_sum_exps)
        .flatten(1);
  }
  PackedAttention attention = {heads, sequences, checked_dropout};
  const at::TensorOptions float_options = q.options().dtype(at::kFloat);
  if (!q.is_cuda()) {
    const at::Tensor buffer = at::empty({heads.query_head_count, q.size(0)}, float_options);
    if (log_sum_exps != nullptr) *log_sum_exps = buffer.t();
    return attention.RunForward(matrices, buffer);
  }
  // The layout of cuDNN's log-sum-exps is private to its plan.
  const auto shape = SelectCudnnShape(q, matrices.back(), heads, sequences, dropout.probability);
  if (shape && log_sum_exps == nullptr) {
    attention.cudnn_plan = FindCudnnPlan(q.device(), *shape);
    if (attention.cudnn_plan) {
      return attention.RunForward(matrices, at::empty({shape->CountLogSumExps()}, float_options));
    }
  }
  return ComputeCudaAttention(SplitQkv(matrices, heads), heads, sequences, checked_dropout,
                              log_sum_exps)
      .flatten(1);
}

Tensors RequireQueriesAndKeys(const at::Tensor& q, const at::Tensor& kv,
                              const AttentionHeads& heads) {
  return {
      RequireContiguous(q, q.scalar_type(), {q.size(0), heads.query_head_count * heads.head_dim}),
      RequireContiguous(kv, q.scalar_type(),
                        {kv.size(0), 2 * heads.kv_head_count * heads.head_dim})};
}

}  // namespace

at::Tensor ComputeAttention(const at::Tensor& q, const at::Tensor& kv, const AttentionHeads& heads,
                            const PackedSequences& sequences, const DropoutOptions& dropout) {
  return DispatchAttention(RequireQueriesAndKeys(q, kv, heads), heads, sequences, dropout);
}

AttentionOutput ComputeAttentionWithLogSumExps(const at::Tensor& q, const at::Tensor& kv,
                                               const AttentionHeads& heads,
                                               const PackedSequences& sequences,
                                               const DropoutOptions& dropout) {
  AttentionOutput result;
  result.out = DispatchAttention(RequireQueriesAndKeys(q, kv, heads), heads, sequences, dropout,
                                 &result.log_sum_exps);
  if (!IsGradRequired({q, kv})) return result;
  // No fused kernel takes a gradient for its log-sum-exps. With the probabilities p held constant,
  // scale * q_i . sum_j p_ij k_j has the same gradients, and that sum is attention with v = k.
  const at::Tensor k = kv.narrow(1, 0, kv.size(1) / 2);
  const at::Tensor mean_keys =
      ComputeAttention(q.detach(), at::cat({k.detach(), k}, 1), heads, sequences, {});
  const at::Tensor surrogate = (q.to(result.log_sum_exps.scalar_type()) * mean_keys)
                                   .unflatten(1, {heads.query_head_count, heads.head_dim})
                                   .sum(2) *
                               heads.GetScale();
  result.log_sum_exps = result.log_sum_exps + (surrogate - surrogate.detach());
  return result;
}

at::Tensor ComputeAttention(const at::Tensor& qkv, const AttentionHeads& heads,
                            const PackedSequences& sequences, const DropoutOptions& dropout) {
  const int64_t column_count = (heads.query_head_count + 2 * heads.kv_head_count) * heads.head_dim;
  return DispatchAttention({RequireContiguous(qkv, qkv.scalar_type(), {qkv.size(0), column_count})},
                           heads, sequences, dropout);
}

}  // namespace baton
