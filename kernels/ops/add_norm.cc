#include "kernels/ops/add_norm.h"

#include <ATen/ATen.h>

#include "base/logging.h"
#include "kernels/reference/ops.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/runtime/stacked_vectors.h"

namespace baton {
namespace {

// The backward pass. The node's outputs are the sum (if it has both addends) followed by the norm's
// output (if `weight` is defined). `saved` is {standardized, rstd}: in bf16, the standardized sum
// takes half the memory of the fp32 sum.
struct AddNormBackward {
  bool has_residual, has_sublayer;
  at::ScalarType sublayer_type;
  DropoutOptions dropout;
  bool is_rms_norm;
  float weight_offset;
  at::Tensor weight, weight_grad, bias_grad, sublayer_bias_grad;

  Tensors operator()(const Tensors& saved, const Tensors& grads) const {
    const at::Tensor sum_grad = has_residual && has_sublayer ? grads.front() : at::Tensor();
    const at::Tensor normed_grad = weight.defined() ? grads.back() : at::Tensor();
    const at::Tensor& defined_grad = normed_grad.defined() ? normed_grad : sum_grad;
    const auto make_empty = [&](at::ScalarType type) {
      return at::empty(defined_grad.sizes(), defined_grad.options().dtype(type));
    };
    const at::Tensor residual_grad = has_residual ? make_empty(at::kFloat) : at::Tensor();
    const at::Tensor sublayer_grad = has_sublayer ? make_empty(sublayer_type) : at::Tensor();
    if (defined_grad.size(0) == 0) return {residual_grad, sublayer_grad};
    LaunchKernel(defined_grad.device(),
                 raw::AddNormBackwardArgs{.row_count = defined_grad.size(0),
                                          .hidden_size = defined_grad.size(1),
                                          .sum_grad = GetData<float>(sum_grad),
                                          .normed_type = ToRawType(defined_grad.scalar_type()),
                                          .normed_grad = GetData(normed_grad),
                                          .standardized = GetData(saved[0]),
                                          .rstd = GetData<float>(saved[1]),
                                          .weight = GetData<float>(weight),
                                          .is_rms_norm = is_rms_norm,
                                          .weight_grad = GetData<float>(weight_grad),
                                          .bias_grad = GetData<float>(bias_grad),
                                          .residual_grad = GetData<float>(residual_grad),
                                          .dropout = ToRawDropout(dropout),
                                          .sublayer_type = ToRawType(sublayer_type),
                                          .sublayer_grad = GetData(sublayer_grad),
                                          .sublayer_bias_grad = GetData<float>(sublayer_bias_grad),
                                          .weight_offset = weight_offset});
    return {residual_grad, sublayer_grad};
  }
};

}  // namespace

AddNormResult ApplyAddNorm(const at::Tensor& residual, const SublayerOutput& sublayer_output,
                           const NormOptions& norm, at::ScalarType normed_type) {
  RECORD_USER_SCOPE("add and norm forward");
  const bool has_sublayer = sublayer_output.value.defined();
  const bool has_norm = norm.weight != nullptr;
  if (!has_sublayer && !has_norm) return {residual, {}};
  const bool has_residual = residual.defined();
  CHECK(has_residual || (has_sublayer && has_norm))
      << "an undefined residual requires both sublayer_output.value and norm.weight";

  const at::Tensor& input = has_residual ? residual : sublayer_output.value;
  const int64_t row_count = input.size(0);
  const Parameter* sublayer_bias_parameter = has_sublayer ? sublayer_output.bias : nullptr;
  const bool needs_grad =
      IsGradRequired({residual, sublayer_output.value, GetMaster(sublayer_bias_parameter),
                      GetMaster(norm.weight), GetMaster(norm.bias)});
  const int64_t rows_per_group = RequireRowGroups(
      row_count, {GetMaster(sublayer_bias_parameter), GetMaster(norm.weight), GetMaster(norm.bias)},
      needs_grad);
  if (ShouldUseReference(input)) {
    return reference::ApplyAddNorm(residual, sublayer_output, norm, normed_type);
  }

  const int64_t hidden_size = input.size(1);
  const at::ScalarType sublayer_type =
      has_sublayer ? sublayer_output.value.scalar_type() : at::kFloat;
  const at::Tensor x = RequireContiguous(residual, at::kFloat, {row_count, hidden_size});
  const at::Tensor sublayer_value =
      RequireContiguous(sublayer_output.value, sublayer_type, {row_count, hidden_size});
  const DropoutOptions dropout =
      has_sublayer ? RequireDropoutSeeds(sublayer_output.dropout, row_count) : DropoutOptions();
  const auto get_master_vector = [&](const Parameter* parameter) {
    return RequireContiguousVectors(GetMaster(parameter), hidden_size);
  };
  const at::Tensor sublayer_bias = get_master_vector(sublayer_bias_parameter);
  const at::Tensor weight = get_master_vector(norm.weight);
  const at::Tensor bias = get_master_vector(norm.bias);

  const auto weight_offset = static_cast<float>(norm.weight_offset);
  const auto make_empty_if = [&](bool is_needed, at::IntArrayRef sizes, at::ScalarType type) {
    return is_needed ? at::empty(sizes, input.options().dtype(type)) : at::Tensor();
  };
  const at::Tensor sum = make_empty_if(has_residual && has_sublayer, input.sizes(), at::kFloat);
  const at::Tensor normed = make_empty_if(has_norm, input.sizes(), normed_type);
  const at::Tensor standardized = make_empty_if(has_norm && needs_grad, input.sizes(), normed_type);
  const at::Tensor rstd = make_empty_if(has_norm && needs_grad, {row_count}, at::kFloat);
  if (row_count > 0) {
    LaunchKernel(input.device(),
                 raw::AddNormForwardArgs{.row_count = row_count,
                                         .hidden_size = hidden_size,
                                         .residual = GetData<float>(x),
                                         .sublayer_type = ToRawType(sublayer_type),
                                         .sublayer_output = GetData(sublayer_value),
                                         .sublayer_bias = GetData<float>(sublayer_bias),
                                         .dropout = ToRawDropout(dropout),
                                         .sum = GetData<float>(sum),
                                         .weight = GetData<float>(weight),
                                         .bias = GetData<float>(bias),
                                         .is_rms_norm = norm.is_rms_norm,
                                         .epsilon = static_cast<float>(norm.epsilon),
                                         .normed_type = ToRawType(normed_type),
                                         .normed = GetData(normed),
                                         .standardized = GetData(standardized),
                                         .rstd = GetData<float>(rstd),
                                         .rows_per_group = rows_per_group,
                                         .sublayer_bias_stride = GetGroupStride(sublayer_bias),
                                         .weight_stride = GetGroupStride(weight),
                                         .bias_stride = GetGroupStride(bias),
                                         .weight_offset = weight_offset});
  }

  Tensors outputs = {sum, normed};
  std::erase_if(outputs, [](const at::Tensor& output) { return !output.defined(); });
  if (needs_grad) {
    const AddNormBackward compute_grads = {.has_residual = has_residual,
                                           .has_sublayer = has_sublayer,
                                           .sublayer_type = sublayer_type,
                                           .dropout = dropout,
                                           .is_rms_norm = norm.is_rms_norm,
                                           .weight_offset = weight_offset,
                                           .weight = weight,
                                           .weight_grad = GetGrad(norm.weight),
                                           .bias_grad = GetGrad(norm.bias),
                                           .sublayer_bias_grad = GetGrad(sublayer_bias_parameter)};
    outputs = AttachBackward(outputs, {.name = "add and norm backward",
                                       .inputs = {x, sublayer_value},
                                       .masters = {sublayer_bias, weight, bias},
                                       .saved = {standardized, rstd},
                                       .compute_grads = compute_grads});
  }
  return {sum.defined() ? outputs.front() : residual, has_norm ? outputs.back() : at::Tensor()};
}

}  // namespace baton
