// A transformer's MLP as one op, so that its bias and activation can run in the GEMMs' epilogues.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/ops/lora.h"
#include "kernels/ops/weight_grad.h"
#include "kernels/runtime/op_types.h"
#include "kernels/runtime/parameters.h"

namespace baton {

struct MlpWeights {
  // [intermediate_size, hidden_size], with twice the rows for SwiGLU.
  const Parameter& in_weight;
  const Parameter* in_bias;  // Optional.
  Activation activation;
  const Parameter& out_weight;  // [out_features, intermediate_size]
  const LoraWeights* in_lora = nullptr;
  const LoraWeights* out_lora = nullptr;
};

// Which passes apply the activation in a GEMM's epilogue instead of in a separate kernel. Only
// Activation::kGeluTanh can be fused.
struct MlpFusion {
  bool is_forward_fused = false;
  // Saves the activation's output as well as its input. The separate backward kernel recomputes it.
  bool is_backward_fused = false;
};

// Returns the fusion that is expected to be fastest for tanh-GELU without fp8.
// `is_inference_only` is that of Parameter.
MlpFusion ChooseMlpFusion(at::Device device, at::ScalarType compute_type, bool is_inference_only);

// Returns activation(x @ in_weight^T + in_bias) @ out_weight^T. Types, stacked weights and
// `weight_grad_sink` are as in ApplyLinear(). Unless in_weight.is_inference_only, the result has
// the same bits with and without grad mode. `fusion` overrides ChooseMlpFusion().
at::Tensor ApplyMlp(const at::Tensor& x, const MlpWeights& weights,
                    const WeightGradSink* weight_grad_sink,
                    std::optional<MlpFusion> fusion = std::nullopt);

}  // namespace baton
