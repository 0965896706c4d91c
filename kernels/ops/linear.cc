#include "kernels/ops/linear.h"

#include <ATen/ATen.h>

#include "kernels/ops/linear_gemms.h"
#include "kernels/ops/lora_gemms.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/runtime/inner_gradient.h"

namespace baton {
namespace {

enum SavedIndex { kInputTransposed, kInputScale, kLoraInput, kLowRank };

void AccumulateBiasGrad(const at::Tensor& out_grad, const at::Tensor& bias_grad) {
  if (!bias_grad.defined() || out_grad.size(0) == 0) return;
  if (ShouldUseReference(out_grad)) {
    bias_grad.add_(out_grad.sum(0));
    return;
  }
  LaunchKernel(out_grad.device(), raw::ColumnSumArgs{out_grad.size(0), out_grad.size(1),
                                                     ToRawType(out_grad.scalar_type()),
                                                     GetData(out_grad), GetData<float>(bias_grad)});
}

// Returns parameter.compute with an autograd node that adds to parameter.grad. An inner backward
// pass doesn't reach the node. `master` can't serve instead: a sharded weight has none of its own.
at::Tensor MakeDifferentiableWeight(const Parameter& parameter) {
  auto compute_grads = [grad = parameter.grad](const Tensors& /*saved*/, const Tensors& grads) {
    grad.add_(grads[0]);
    return Tensors();
  };
  return AttachBackward({parameter.compute.detach()}, {.name = "inner linear weight backward",
                                                       .masters = {parameter.master},
                                                       .compute_grads = compute_grads})[0];
}

// ApplyLinear() in ATen ops, which are differentiable to any order.
at::Tensor ApplyInnerLinear(const at::Tensor& x, const Parameter& weight, const Parameter* bias) {
  const at::Tensor matrix = MakeDifferentiableWeight(weight);
  at::Tensor out = at::matmul(GroupRows(x, matrix), matrix.mT());
  if (bias != nullptr) out = out + MakeDifferentiableWeight(*bias).unsqueeze(-2);
  return out.flatten(0, -2);
}

}  // namespace

at::Tensor ApplyLinear(const at::Tensor& x, const Parameter& weight, const Parameter* bias,
                       const WeightGradSink* weight_grad_sink, const LoraWeights* lora) {
  RECORD_USER_SCOPE("linear forward");
  if (IsInsideInnerLoss() && lora == nullptr) return ApplyInnerLinear(x, weight, bias);
  const bool needs_grad = IsGradRequired({x, weight.master, GetMaster(bias), GetLoraMaster(lora)});
  const LinearGemms gemms(weight, needs_grad);
  const LoraGemms lora_gemms(lora);
  const ScaledMatrix input =
      gemms.PrepareInput(x, {.for_gemm = true, .for_weight_grad = needs_grad});
  at::Tensor out = gemms.ComputeOutput(input, bias);
  const at::Tensor low_rank = lora_gemms.AddToOutput(x, out);
  if (!needs_grad) return out;

  auto compute_grads = [gemms, lora_gemms, bias_grad = GetGrad(bias),
                        x_requires_grad = x.requires_grad(),
                        sink = weight_grad_sink](const Tensors& saved, const Tensors& grads) {
    AccumulateBiasGrad(grads[0], bias_grad);
    const ScaledMatrix out_grad = gemms.PrepareOutputGrad(grads[0], x_requires_grad);
    gemms.AccumulateWeightGrad(
        out_grad, {.transposed = saved[kInputTransposed], .scale = saved[kInputScale]}, sink);
    lora_gemms.AccumulateUpGrad(grads[0], saved[kLowRank], sink);
    const at::Tensor x_grad = x_requires_grad ? gemms.ComputeInputGrad(out_grad) : at::Tensor();
    const at::Tensor low_rank_grad = lora_gemms.AddToInputGrad(grads[0], x_grad);
    lora_gemms.AccumulateDownGrad(low_rank_grad, saved[kLoraInput], sink);
    return Tensors{x_grad};
  };
  const at::Tensor lora_input = lora_gemms.has_weight_grad() ? x.detach() : at::Tensor();
  return AttachBackward({out}, {.name = "linear backward",
                                .inputs = {x},
                                .masters = {weight.master, GetMaster(bias), GetLoraMaster(lora)},
                                .saved = {input.transposed, input.scale, lora_input, low_rank},
                                .compute_grads = compute_grads})[0];
}

}  // namespace baton
