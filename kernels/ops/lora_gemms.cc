#include "kernels/ops/lora_gemms.h"

#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>

#include "base/logging.h"
#include "kernels/ops/gemm.h"
#include "kernels/ops/linear_gemms.h"

namespace baton {
namespace {

// Calls visit(out, low_rank, up) for each output range, with its views of these three tensors.
template <typename Visitor>
void VisitRanges(const LoraWeights& weights, const at::Tensor& out, const at::Tensor& low_rank,
                 const at::Tensor& up, const Visitor& visit) {
  CHECK_EQ(low_rank.size(-1), std::ssize(weights.output_ranges) * weights.rank())
      << "'" << weights.down.name << "' does not have `rank` rows for each output range";
  for (int64_t column = 0, row = 0; const auto& [begin, count] : weights.output_ranges) {
    visit(out.narrow(-1, begin, count), low_rank.narrow(-1, column, weights.rank()),
          up.narrow(-2, row, count));
    column += weights.rank();
    row += count;
  }
}

}  // namespace

LoraGemms::LoraGemms(const LoraWeights* weights) {
  if (weights != nullptr) weights_ = *weights;
}

at::Tensor LoraGemms::AddToOutput(const at::Tensor& x, const at::Tensor& out) const {
  if (!weights_) return {};
  RECORD_USER_SCOPE("lora forward");
  const at::NoGradGuard no_grad;
  const at::Tensor& down = weights_->down.compute;
  at::Tensor low_rank = ComputeGemm(GroupRows(x, down), down.mT()).mul_(weights_->scale);
  VisitRanges(*weights_, GroupRows(out, down), low_rank, weights_->up.compute,
              [](const at::Tensor& out_part, const at::Tensor& low_rank_part,
                 const at::Tensor& up) { AccumulateGemm(low_rank_part, up.mT(), out_part); });
  return low_rank;
}

at::Tensor LoraGemms::AddToInputGrad(const at::Tensor& out_grad, const at::Tensor& x_grad) const {
  if (!weights_) return {};
  RECORD_USER_SCOPE("lora backward");
  const at::NoGradGuard no_grad;
  const at::Tensor& down = weights_->down.compute;
  at::Tensor low_rank_grad = out_grad.new_empty({out_grad.size(0), down.size(0)});
  VisitRanges(*weights_, out_grad, low_rank_grad, weights_->up.compute,
              [](const at::Tensor& out_part, const at::Tensor& low_rank_part,
                 const at::Tensor& up) { RunGemm(out_part, up, low_rank_part); });
  low_rank_grad.mul_(weights_->scale);
  if (x_grad.defined()) AccumulateGemm(low_rank_grad, down, x_grad);
  return low_rank_grad;
}

void LoraGemms::AccumulateUpGrad(const at::Tensor& out_grad, const at::Tensor& low_rank,
                                 const WeightGradSink* sink) const {
  if (!weights_ || !has_weight_grad()) return;
  VisitRanges(
      *weights_, out_grad.detach(), low_rank, weights_->up.grad,
      [&](const at::Tensor& out_part, const at::Tensor& low_rank_part, const at::Tensor& up_grad) {
        SubmitWeightGrad({up_grad, out_part, low_rank_part}, sink);
      });
}

void LoraGemms::AccumulateDownGrad(const at::Tensor& low_rank_grad, const at::Tensor& x,
                                   const WeightGradSink* sink) const {
  if (!weights_ || !has_weight_grad()) return;
  SubmitWeightGrad({weights_->down.grad, low_rank_grad, x}, sink);
}

}  // namespace baton
