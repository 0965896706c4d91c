#include "kernels/ops/optimizer_update.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/logging.h"
#include "kernels/reference/ops.h"
#include "kernels/runtime/dispatch.h"

namespace baton {
namespace {

raw::ParameterUpdateView MakeUpdateView(const Parameter& parameter) {
  CHECK(parameter.grad.defined()) << "parameter '" << parameter.name << "' has no gradient";
  CHECK(parameter.master.is_contiguous())
      << "parameter '" << parameter.name << "' is not contiguous: strides "
      << parameter.master.strides();
  const bool has_compute_copy = parameter.compute.scalar_type() == at::kBFloat16;
  // The kernel writes through a raw pointer. The version tells PreparedWeightCache of the update.
  if (has_compute_copy) parameter.compute.unsafeGetTensorImpl()->bump_version();
  return {parameter.master.numel(), GetData<float>(parameter.master),
          has_compute_copy ? GetData(parameter.compute) : nullptr, GetData<float>(parameter.grad)};
}

float* GetMomentData(const at::Tensor& moment, const Parameter& parameter) {
  CHECK(moment.is_contiguous()) << "a moment of parameter '" << parameter.name
                                << "' is not contiguous: strides " << moment.strides();
  CHECK_EQ(moment.numel(), parameter.master.numel())
      << "a moment of parameter '" << parameter.name << "' has the wrong size";
  return moment.data_ptr<float>();
}

}  // namespace

at::Tensor ComputeGradientNorm(const at::Tensor& grad) {
  RECORD_USER_SCOPE("gradient norm");
  if (ShouldUseReference(grad) || grad.numel() == 0) return at::linalg_vector_norm(grad);
  const at::Tensor contiguous = RequireContiguous(grad, at::kFloat, grad.sizes());
  at::Tensor norm = at::empty({}, grad.options());
  LaunchKernel(grad.device(), raw::L2NormArgs{contiguous.numel(), GetData<float>(contiguous),
                                              GetData<float>(norm)});
  return norm;
}

void ApplyAdamWUpdate(const Parameter& parameter, const at::Tensor& first_moment,
                      const at::Tensor& second_moment, const at::Tensor& grad_scale,
                      const AdamWOptions& options) {
  RECORD_USER_SCOPE("update");
  if (ShouldUseReference(parameter.master)) {
    return reference::ApplyAdamWUpdate(parameter, first_moment, second_moment, grad_scale, options);
  }
  if (parameter.master.numel() == 0) return;
  const raw::AdamWCoefficients coefficients = {
      .one_minus_beta1 = static_cast<float>(1 - options.beta1),
      .one_minus_beta2 = static_cast<float>(1 - options.beta2),
      .second_moment_correction =
          static_cast<float>(1 / std::sqrt(1 - std::pow(options.beta2, options.step_count))),
      .epsilon = static_cast<float>(options.epsilon),
      .decay_factor = static_cast<float>(1 - options.learning_rate * options.weight_decay),
      .step_size = static_cast<float>(options.learning_rate /
                                      (1 - std::pow(options.beta1, options.step_count)))};
  LaunchKernel(
      parameter.master.device(),
      raw::AdamWUpdateArgs{MakeUpdateView(parameter), GetMomentData(first_moment, parameter),
                           GetMomentData(second_moment, parameter),
                           grad_scale.const_data_ptr<float>(), coefficients});
}

void ApplySgdUpdate(const Parameter& parameter, const at::Tensor& direction,
                    const at::Tensor& grad_scale, double decay_factor, double learning_rate) {
  RECORD_USER_SCOPE("update");
  if (ShouldUseReference(parameter.master)) {
    return reference::ApplySgdUpdate(parameter, direction, grad_scale, decay_factor, learning_rate);
  }
  if (parameter.master.numel() == 0) return;
  const at::Tensor contiguous =
      RequireContiguous(direction.to(at::kFloat), at::kFloat, parameter.master.sizes());
  LaunchKernel(
      contiguous.device(),
      raw::SgdUpdateArgs{MakeUpdateView(parameter), GetData<float>(contiguous),
                         grad_scale.const_data_ptr<float>(), static_cast<float>(decay_factor),
                         static_cast<float>(learning_rate)});
}

}  // namespace baton
