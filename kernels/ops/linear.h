// Linear layers whose weight gradient is accumulated in place and can be deferred.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/ops/lora.h"
#include "kernels/ops/weight_grad.h"
#include "kernels/runtime/parameters.h"

namespace baton {

// Returns x [row_count, in_features] @ weight [out_features, in_features]^T + bias [out_features],
// all in the compute type. `bias` may be null. If `weight_grad_sink` is null, the backward pass
// accumulates into weight.grad immediately. Otherwise it passes a DeferredWeightGrad to the sink,
// which must outlive the backward pass.
//
// The GEMMs use the WeightFormat of weight.prepared_weights. In a forward-only pass, `weight` and
// `bias` may come from StackParameters(): the rows of x are then G equal consecutive groups.
//
// The update `lora` may be null. Its GEMMs always run in the compute type.
//
// Without `lora`, an inner loss (runtime/inner_gradient.h) may call it. It then runs in the compute
// type, and the outer backward pass accumulates into weight.grad immediately.
at::Tensor ApplyLinear(const at::Tensor& x, const Parameter& weight, const Parameter* bias,
                       const WeightGradSink* weight_grad_sink, const LoraWeights* lora = nullptr);

}  // namespace baton
