#include "kernels/ops/libtorch_attention.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <optional>

#include "kernels/reference/attention.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/sequence_padding.h"

namespace baton {
namespace {

// Both kernels load 16 bytes of a head at a time.
int64_t GetAlignedHeadDim(const at::Tensor& q) {
  const int64_t alignment = 16 / q.element_size();
  return (q.size(2) + alignment - 1) / alignment * alignment;
}

// Returns run_kernel(inputs), computed with heads of padded_head_dim. The zeros add nothing to the
// scores, so only the kernel's default scale would change.
template <typename RunKernel>
at::Tensor RunWithPaddedHeads(const AttentionInputs& inputs, int64_t padded_head_dim,
                              const RunKernel& run_kernel) {
  const int64_t head_dim = inputs.q.size(2);
  if (padded_head_dim == head_dim) return run_kernel(inputs);
  const auto pad_heads = [&](const at::Tensor& x) {
    return at::constant_pad_nd(x, {0, padded_head_dim - head_dim});
  };
  return run_kernel(AttentionInputs{pad_heads(inputs.q), pad_heads(inputs.k), pad_heads(inputs.v)})
      .narrow(2, 0, head_dim)
      .contiguous();
}

// LibTorch's derivative of _efficient_attention_forward() omits window_size, so this attaches the
// backward pass itself.
at::Tensor RunEfficientKernel(const AttentionInputs& inputs, const AttentionHeads& heads,
                              const PackedSequences& sequences, at::Tensor* log_sum_exps) {
  const int64_t mask_type = sequences.is_causal ? 2 : 0;  // 2: bottom-right causal; 0: no mask.
  const double scale = heads.GetScale();
  const std::optional<int64_t> window = GetEffectiveWindow(heads, sequences);
  const AttentionInputs repeated = reference::RepeatKvHeads(inputs);
  const at::Tensor q = repeated.q.unsqueeze(0);
  const at::Tensor k = repeated.k.unsqueeze(0);
  const at::Tensor v = repeated.v.unsqueeze(0);
  const auto results = at::_efficient_attention_forward(
      q.detach(), k.detach(), v.detach(), /*bias=*/std::nullopt, sequences.query_offsets,
      sequences.key_offsets, sequences.max_query_count, sequences.max_key_count, /*dropout_p=*/0,
      mask_type, /*compute_log_sumexp=*/true, scale, /*seqlen_k=*/std::nullopt, window);
  const at::Tensor& out = std::get<0>(results);
  if (log_sum_exps != nullptr) {
    // The kernel's are [sequence_count, head_count, max_query_count rounded up to 32].
    const at::Tensor padded = std::get<1>(results).narrow(2, 0, sequences.max_query_count);
    *log_sum_exps = SequencePadding(sequences.query_offsets, sequences.max_query_count)
                        .Unpad(padded.unsqueeze(3), q.size(1))
                        .squeeze(2);
  }
  if (!IsGradRequired({q, k, v})) return out.squeeze(0);

  auto compute_grads = [=, philox_seed = std::get<2>(results),
                        philox_offset = std::get<3>(results)](const Tensors& saved,
                                                              const Tensors& grads) {
    const auto input_grads = at::_efficient_attention_backward(
        grads[0], saved[0], saved[1], saved[2], /*bias=*/std::nullopt, /*out=*/saved[3],
        sequences.query_offsets, sequences.key_offsets, sequences.max_query_count,
        sequences.max_key_count, /*logsumexp=*/saved[4], /*dropout_p=*/0, philox_seed,
        philox_offset, mask_type, /*bias_requires_grad=*/false, scale,
        /*num_splits_key=*/std::nullopt, window);
    return Tensors{std::get<0>(input_grads), std::get<1>(input_grads), std::get<2>(input_grads)};
  };
  return AttachBackward({out}, {.name = "attention backward",
                                .inputs = {q, k, v},
                                .saved = {q, k, v, out, std::get<1>(results)},
                                .compute_grads = compute_grads})[0]
      .squeeze(0);
}

// Returns the key row at the position of each query row: int64 [query_row_count].
at::Tensor FindQueryKeyRows(const PackedSequences& sequences, int64_t query_row_count) {
  const at::Tensor query_ends = sequences.query_offsets.slice(0, 1).to(at::kLong);
  const at::Tensor shifts = sequences.key_offsets.slice(0, 1) - query_ends;
  const at::Tensor rows = at::arange(query_row_count, query_ends.options());
  return rows + shifts.index_select(0, at::bucketize(rows, query_ends, false, /*right=*/true));
}

}  // namespace

at::Tensor RunFlashAttention(const AttentionInputs& inputs, const AttentionHeads& heads,
                             const PackedSequences& sequences, const DropoutOptions& dropout,
                             at::Tensor* log_sum_exps) {
  // With max_query_count == 1, FlashAttention takes a grouped-query path that requires exactly one
  // query in every sequence and that its backward pass does not support.
  const int64_t max_query_count = std::max<int64_t>(sequences.max_query_count, 2);
  // The numbers of keys before and after a query's own.
  std::optional<int64_t> window_size_left;
  std::optional<int64_t> window_size_right;
  if (const std::optional<int64_t> window = GetEffectiveWindow(heads, sequences)) {
    window_size_left = *window - 1;
    window_size_right = 0;
  }
  const int64_t padded_head_dim = heads.head_dim > kMaxUnrestrictedFlashHeadDim
                                      ? kMaxFlashHeadDim
                                      : GetAlignedHeadDim(inputs.q);
  return RunWithPaddedHeads(inputs, padded_head_dim, [&](const AttentionInputs& padded) {
    // Unlike that of scaled_dot_product_attention, this causal mask is aligned at the bottom right.
    const auto results = at::_flash_attention_forward(
        padded.q, padded.k, padded.v, sequences.query_offsets, sequences.key_offsets,
        max_query_count, sequences.max_key_count, dropout.probability, sequences.is_causal,
        /*return_debug_mask=*/false, heads.GetScale(), window_size_left, window_size_right);
    // For packed sequences, the kernel's are [head_count, query_row_count].
    if (log_sum_exps != nullptr) *log_sum_exps = std::get<1>(results).detach().t();
    return std::get<0>(results);
  });
}

at::Tensor RunEfficientAttention(const AttentionInputs& inputs, const AttentionHeads& heads,
                                 const PackedSequences& sequences, at::Tensor* log_sum_exps) {
  return RunWithPaddedHeads(
      inputs, GetAlignedHeadDim(inputs.q), [&](const AttentionInputs& padded) {
        const auto& [q, k, v] = padded;
        if (!GetEffectiveWindow(heads, sequences) || sequences.is_inference_only ||
            q.size(0) == k.size(0)) {
          return RunEfficientKernel(padded, heads, sequences, log_sum_exps);
        }
        // The backward kernel aligns the window at the top left even if the causal mask is aligned
        // at the bottom right. The two agree once zero queries make every sequence square.
        const at::Tensor rows = FindQueryKeyRows(sequences, q.size(0));
        const at::Tensor square_q =
            at::zeros({k.size(0), q.size(1), q.size(2)}, q.options()).index_copy(0, rows, q);
        PackedSequences square = sequences;
        square.query_offsets = sequences.key_offsets;
        square.max_query_count = sequences.max_key_count;
        const at::Tensor out = RunEfficientKernel({square_q, k, v}, heads, square, log_sum_exps);
        if (log_sum_exps != nullptr) *log_sum_exps = log_sum_exps->index_select(0, rows);
        return out.index_select(0, rows);
      });
}

}  // namespace baton
