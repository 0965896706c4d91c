#include "kernels/ops/cross_entropy.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "kernels/ops/gemm.h"
#include "kernels/reference/ops.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"

namespace baton {
namespace {

// Returns uninitialized [row_count, vocab_size] with the row stride padded to a multiple of 64:
// GEMMs are slower on unaligned rows, and vocabulary sizes are often odd.
at::Tensor AllocateLogits(int64_t row_count, const at::Tensor& lm_head, at::ScalarType type) {
  const int64_t vocab_size = lm_head.size(0);
  return at::empty({row_count, (vocab_size + 63) / 64 * 64}, lm_head.options().dtype(type))
      .narrow(1, 0, vocab_size);
}

at::Tensor ComputeChunkLogits(const at::Tensor& x, const at::Tensor& lm_head) {
  at::Tensor logits = AllocateLogits(x.size(0), lm_head, GetMasterType(lm_head.scalar_type()));
  RunGemm(x, lm_head.t(), logits);
  return logits;
}

struct LossAndGrad {
  at::Tensor loss;
  at::Tensor x_grad;  // Undefined if no gradient was requested.
};

// Computes the loss one chunk of rows at a time. If `loss_grad` is defined, it also backpropagates
// that through each chunk while its logits exist, and accumulates into lm_head.grad.
LossAndGrad RunChunks(const at::Tensor& x, const Parameter& lm_head, const at::Tensor& labels,
                      const at::Tensor& loss_grad) {
  const at::Tensor& weight = lm_head.compute;
  const int64_t chunk_row_count = GetLogitChunkRowCount(weight.size(0), !x.is_cpu());
  const at::Tensor losses = at::empty({x.size(0)}, x.options().dtype(at::kFloat));
  const at::Tensor log_sum_exps = at::empty_like(losses);
  const at::Tensor x_grad = loss_grad.defined() ? at::empty(x.sizes(), x.options()) : at::Tensor();
  for (int64_t first_row = 0; first_row < x.size(0); first_row += chunk_row_count) {
    const at::Tensor chunk = x.detach().slice(0, first_row, first_row + chunk_row_count);
    const at::Tensor logits = ComputeChunkLogits(chunk, weight);
    const raw::CrossEntropyForwardArgs args{
        .row_count = logits.size(0),
        .vocab_size = logits.size(1),
        .row_stride = logits.stride(0),
        .logits = GetData<float>(logits),
        .labels = GetData<int64_t>(labels) + first_row,
        .log_sum_exps = GetData<float>(log_sum_exps) + first_row,
        .losses = GetData<float>(losses) + first_row};
    LaunchKernel(x.device(), args);
    if (!loss_grad.defined()) continue;
    const at::Tensor logits_grad = AllocateLogits(chunk.size(0), weight, x.scalar_type());
    LaunchKernel(x.device(),
                 raw::CrossEntropyBackwardArgs{args, GetData<float>(loss_grad),
                                               ToRawType(x.scalar_type()), GetData(logits_grad)});
    RunGemm(logits_grad, weight, x_grad.slice(0, first_row, first_row + chunk_row_count));
    if (lm_head.grad.defined()) AccumulateGemm(logits_grad.t(), chunk, lm_head.grad);
  }
  return {losses.sum(), x_grad};
}

}  // namespace

int64_t GetLogitChunkRowCount(int64_t vocab_size, bool is_gpu) {
  // Each chunk reads and writes the head's whole gradient, which on a GPU needs more rows to hide.
  const int64_t max_logit_count = is_gpu ? 1 << 28 : 1 << 24;
  return std::max<int64_t>(max_logit_count / vocab_size / 64, 1) * 64;
}

at::Tensor ComputeCrossEntropySum(const at::Tensor& x, const Parameter& lm_head,
                                  const at::Tensor& labels, const at::Tensor& loss_grad) {
  RECORD_USER_SCOPE("cross-entropy forward");
  if (ShouldUseReference(x)) return reference::ComputeCrossEntropySum(x, lm_head, labels);
  const at::Tensor checked_labels = RequireIndices(labels, x.size(0), 0, lm_head.compute.size(0));
  if (!IsGradRequired({x, lm_head.master})) return RunChunks(x, lm_head, checked_labels, {}).loss;

  const auto [loss, x_grad] =
      RunChunks(x, lm_head, checked_labels, RequireContiguous(loss_grad, at::kFloat, {}));
  auto compute_grads = [lm_head](const Tensors& saved, const Tensors& grads) {
    return Tensors{saved[0].defined() ? saved[0]
                                      : RunChunks(saved[1], lm_head, saved[2], grads[0]).x_grad};
  };
  return AttachBackward(
      {loss}, {.name = "cross-entropy backward",
               .inputs = {x},
               .masters = {lm_head.master},
               .saved = x_grad.defined() ? Tensors{x_grad} : Tensors{x_grad, x, checked_labels},
               .compute_grads = compute_grads})[0];
}

at::Tensor ComputeLogits(const at::Tensor& x, const Parameter& lm_head) {
  RECORD_USER_SCOPE("logits");
  return ComputeChunkLogits(x.detach(), lm_head.compute);
}

}  // namespace baton
