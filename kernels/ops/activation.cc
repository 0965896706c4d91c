#include "kernels/ops/activation.h"

#include <ATen/ATen.h>

#include "base/logging.h"
#include "kernels/reference/ops.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/runtime/stacked_vectors.h"

namespace baton {
namespace {

raw::ActivationFunction ToRawFunction(Activation activation) {
  using enum raw::ActivationFunction;
  if (activation == Activation::kSwiGlu) return kSilu;
  return activation == Activation::kGelu ? kGelu : kGeluTanh;
}

// The result points into `x` and `bias`, which the caller has validated.
raw::ActivationForwardArgs MakeForwardArgs(const at::Tensor& x, const at::Tensor& bias,
                                           Activation activation) {
  const bool is_gated = IsGated(activation);
  CHECK(!is_gated || x.size(1) % 2 == 0)
      << "a gated activation needs an even column count, got " << x.size(1);
  return {.row_count = x.size(0),
          .intermediate_size = x.size(1) / (is_gated ? 2 : 1),
          .is_gated = is_gated,
          .function = ToRawFunction(activation),
          .type = ToRawType(x.scalar_type()),
          .x = GetData(x),
          .bias = GetData<float>(bias),
          .bias_stride = GetGroupStride(bias)};
}

}  // namespace

at::Tensor ApplyActivation(const at::Tensor& x, const Parameter* bias, Activation activation) {
  RECORD_USER_SCOPE("activation forward");
  const bool needs_grad = IsGradRequired({x, GetMaster(bias)});
  const int64_t rows_per_group = RequireRowGroups(x.size(0), {GetMaster(bias)}, needs_grad);
  if (ShouldUseReference(x)) return reference::ApplyActivation(x, bias, activation);
  const at::Tensor input = x.contiguous();
  const at::Tensor checked_bias = RequireContiguousVectors(GetMaster(bias), x.size(1));
  raw::ActivationForwardArgs args = MakeForwardArgs(input, checked_bias, activation);
  args.rows_per_group = rows_per_group;
  at::Tensor out = at::empty({args.row_count, args.intermediate_size}, x.options());
  args.out = GetData(out);
  if (args.row_count > 0) LaunchKernel(x.device(), args);
  if (!needs_grad) return out;

  auto compute_grads = [bias = GetMaster(bias), bias_grad = GetGrad(bias), activation](
                           const Tensors& saved, const Tensors& grads) {
    return Tensors{ComputeActivationGrad(saved[0], bias, activation, grads[0], bias_grad, {})};
  };
  return AttachBackward({out}, {.name = "activation backward",
                                .inputs = {input},
                                .masters = {GetMaster(bias)},
                                .saved = {input},
                                .compute_grads = compute_grads})[0];
}

at::Tensor ComputeActivationGrad(const at::Tensor& x, const at::Tensor& bias, Activation activation,
                                 const at::Tensor& out_grad, const at::Tensor& bias_grad,
                                 const at::Tensor& out) {
  RECORD_USER_SCOPE("activation backward");
  at::Tensor x_grad = at::empty(x.sizes(), x.options());
  const at::Tensor checked_bias = RequireContiguous(bias, at::kFloat, {x.size(1)});
  raw::ActivationBackwardArgs args = {MakeForwardArgs(x, checked_bias, activation),
                                      GetData(out_grad), GetData(x_grad),
                                      GetData<float>(bias_grad)};
  args.forward.out = GetData(out);
  if (x.size(0) > 0) LaunchKernel(x.device(), args);
  return x_grad;
}

}  // namespace baton
