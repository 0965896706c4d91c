#include "kernels/ops/mlp.h"

#include <ATen/core/grad_mode.h>

#include "kernels/ops/activation.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/linear_gemms.h"
#include "kernels/ops/lora_gemms.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/runtime/platform.h"

namespace baton {
namespace {

// The fusions that bf16 GEMMs use. Results stay correct with any values.
// On an H100, cuBLASLt 13.0 runs its GELU gradient as a separate kernel, and a slow one.
constexpr MlpFusion kGpuFusion = {.is_forward_fused = true};
constexpr MlpFusion kCpuInferenceFusion = {.is_forward_fused = true};

MlpFusion ResolveFusion(const at::Tensor& x, const MlpWeights& weights,
                        std::optional<MlpFusion> requested) {
  if (weights.activation != Activation::kGeluTanh ||
      GetWeightFormat(weights.in_weight) == WeightFormat::kFp8 ||
      GetWeightFormat(weights.out_weight) == WeightFormat::kFp8) {
    return {};
  }
  const MlpFusion fusion =
      requested ? *requested
                : ChooseMlpFusion(x.device(), x.scalar_type(), weights.in_weight.is_inference_only);
  // A LoRA update is added after the GEMM whose epilogue would need the sum.
  return {.is_forward_fused = fusion.is_forward_fused && weights.in_lora == nullptr,
          .is_backward_fused = fusion.is_backward_fused && weights.out_lora == nullptr};
}

struct MlpBackward {
  enum SavedIndex {
    kInputTransposed,
    kInputScale,
    kPreactivation,
    kHidden,
    kLoraInput,
    kInLowRank,
    kOutLowRank
  };

  LinearGemms in_gemms, out_gemms;
  LoraGemms in_lora, out_lora;
  at::Tensor activation_bias;  // The bias, if the saved preactivation does not include it.
  at::Tensor bias_grad;
  Activation activation;
  bool is_fused, x_requires_grad;
  const WeightGradSink* sink;

  // Accumulates the gradients of the output layer and the bias, and returns the preactivation's.
  at::Tensor ComputePreactivationGrad(const Tensors& saved, const at::Tensor& grad) const {
    const ScaledMatrix out_grad = out_gemms.PrepareOutputGrad(grad, /*needs_input_grad=*/true);
    at::Tensor hidden = saved[kHidden];
    at::Tensor preactivation_grad;
    if (is_fused) {
      preactivation_grad = out_gemms.ComputeInputGrad(
          out_grad, {raw::GemmEpilogue::kGeluGrad, saved[kPreactivation], bias_grad});
    } else {
      const at::Tensor hidden_grad = out_gemms.ComputeInputGrad(out_grad);
      out_lora.AccumulateUpGrad(grad, saved[kOutLowRank], sink);
      const at::Tensor low_rank_grad = out_lora.AddToInputGrad(grad, hidden_grad);
      // The kernel overwrites hidden_grad with the recomputed output of the activation.
      if (out_gemms.has_weight_grad() || out_lora.has_weight_grad()) hidden = hidden_grad;
      preactivation_grad = ComputeActivationGrad(saved[kPreactivation], activation_bias, activation,
                                                 hidden_grad, bias_grad, hidden);
      out_lora.AccumulateDownGrad(low_rank_grad, hidden, sink);
    }
    if (out_gemms.has_weight_grad()) {
      out_gemms.AccumulateWeightGrad(
          out_grad, out_gemms.PrepareInput(hidden, {.for_weight_grad = true}), sink);
    }
    return preactivation_grad;
  }

  Tensors operator()(const Tensors& saved, const Tensors& grads) const {
    const at::Tensor preactivation_grad = ComputePreactivationGrad(saved, grads[0]);
    const ScaledMatrix grad = in_gemms.PrepareOutputGrad(preactivation_grad, x_requires_grad);
    in_gemms.AccumulateWeightGrad(
        grad, {.transposed = saved[kInputTransposed], .scale = saved[kInputScale]}, sink);
    in_lora.AccumulateUpGrad(preactivation_grad, saved[kInLowRank], sink);
    const at::Tensor x_grad = x_requires_grad ? in_gemms.ComputeInputGrad(grad) : at::Tensor();
    const at::Tensor low_rank_grad = in_lora.AddToInputGrad(preactivation_grad, x_grad);
    in_lora.AccumulateDownGrad(low_rank_grad, saved[kLoraInput], sink);
    return {x_grad};
  }
};

}  // namespace

MlpFusion ChooseMlpFusion(at::Device device, at::ScalarType compute_type, bool is_inference_only) {
  if (compute_type != at::kBFloat16) return {};
  // oneDNN's post-op cannot also store the activation's input, so training cannot use it.
  if (device.is_cpu()) {
    return is_inference_only && HasFastBf16(device) ? kCpuInferenceFusion : MlpFusion();
  }
  // On Ada and on consumer Blackwell, cuBLASLt's bf16 GELU epilogue is reported to be slower than a
  // separate kernel.
  const int major_version = GetComputeCapabilityMajor(device);
  return major_version == 9 || major_version == 10 ? kGpuFusion : MlpFusion();
}

at::Tensor ApplyMlp(const at::Tensor& x, const MlpWeights& weights,
                    const WeightGradSink* weight_grad_sink, std::optional<MlpFusion> fusion) {
  const auto& [in_weight, bias, activation, out_weight, in_lora, out_lora] = weights;
  if (ShouldUseReference(x)) {
    const at::Tensor preactivation = ApplyLinear(x, in_weight, nullptr, weight_grad_sink, in_lora);
    return ApplyLinear(ApplyActivation(preactivation, bias, activation), out_weight, nullptr,
                       weight_grad_sink, out_lora);
  }
  RECORD_USER_SCOPE("linear forward");
  const auto [is_forward_fused, is_backward_fused] = ResolveFusion(x, weights, fusion);
  const bool needs_grad = IsGradRequired({x, in_weight.master, GetMaster(bias), out_weight.master,
                                          GetLoraMaster(in_lora), GetLoraMaster(out_lora)});
  const LinearGemms in_gemms(in_weight, needs_grad);
  const LinearGemms out_gemms(out_weight, needs_grad);
  const LoraGemms in_lora_gemms(in_lora);
  const LoraGemms out_lora_gemms(out_lora);
  // The epilogues require that the GEMM adds the bias. Otherwise the activation kernel does.
  const Parameter* gemm_bias = is_forward_fused || is_backward_fused ? bias : nullptr;
  const Parameter* activation_bias = gemm_bias != nullptr ? nullptr : bias;

  const ScaledMatrix input =
      in_gemms.PrepareInput(x, {.for_gemm = true, .for_weight_grad = needs_grad});
  at::Tensor preactivation, hidden, in_low_rank;
  if (is_forward_fused) {
    // A pass that may be recomputed stores the preactivation even without grad mode: another
    // epilogue could select another algorithm, with other rounding.
    if (needs_grad || !in_weight.is_inference_only) {
      preactivation = x.new_empty({x.size(0), in_weight.compute.size(0)});
    }
    hidden = in_gemms.ComputeOutput(input, gemm_bias, {raw::GemmEpilogue::kGelu, preactivation});
  } else {
    const at::NoGradGuard no_grad;
    preactivation = in_gemms.ComputeOutput(input, gemm_bias);
    in_low_rank = in_lora_gemms.AddToOutput(x, preactivation);
    hidden = ApplyActivation(preactivation, activation_bias, activation);
  }
  if (!needs_grad) preactivation.reset();
  at::Tensor out =
      out_gemms.ComputeOutput(out_gemms.PrepareInput(hidden, {.for_gemm = true}), nullptr);
  const at::Tensor out_low_rank = out_lora_gemms.AddToOutput(hidden, out);
  if (!needs_grad) return out;

  const at::Tensor lora_input = in_lora_gemms.has_weight_grad() ? x.detach() : at::Tensor();
  if (!is_backward_fused || !out_gemms.has_weight_grad()) hidden.reset();
  return AttachBackward({out}, {.name = "linear backward",
                                .inputs = {x},
                                .masters = {in_weight.master, GetMaster(bias), out_weight.master,
                                            GetLoraMaster(in_lora), GetLoraMaster(out_lora)},
                                .saved = {input.transposed, input.scale, preactivation, hidden,
                                          lora_input, in_low_rank, out_low_rank},
                                .compute_grads = MlpBackward{
                                    in_gemms, out_gemms, in_lora_gemms, out_lora_gemms,
                                    GetMaster(activation_bias), GetGrad(bias), activation,
                                    is_backward_fused, x.requires_grad(), weight_grad_sink}})[0];
}

}  // namespace baton
