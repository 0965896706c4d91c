#include <ATen/ATen.h>

#include <tuple>

#include "base/arithmetic.h"
#include "kernels/ops/associative_memory.h"
#include "kernels/ops/associative_steps.h"
#include "kernels/reference/memory_ops.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/stacked_vectors.h"

namespace baton {
namespace {

// Rows of projections are padded to a multiple of this many elements, for aligned vector accesses.
constexpr int64_t kRowAlignment = 8;

// MakeRows() with a row stride that is a multiple of kRowAlignment.
at::Tensor MakeAlignedRows(const at::Tensor& x, int64_t column_count, at::ScalarType type) {
  return MakeRows(x, CeilDivide(column_count, kRowAlignment) * kRowAlignment, type)
      .narrow(2, 0, column_count);
}

// Returns a view of `matrices` concatenated along their rows, or undefined if they are undefined or
// not adjacent in one buffer. They may be stacked.
at::Tensor ViewAdjacentRows(const Tensors& matrices) {
  const at::Tensor& first = matrices[0];
  int64_t row_count = 0;
  for (const at::Tensor& matrix : matrices) {
    if (!matrix.defined() || !matrix.is_alias_of(first) || matrix.strides() != first.strides() ||
        matrix.storage_offset() != first.storage_offset() + row_count * first.stride(-2)) {
      return {};
    }
    row_count += matrix.size(-2);
  }
  at::DimVector sizes(first.sizes());
  sizes[sizes.size() - 2] = row_count;
  return first.as_strided(sizes, first.strides());
}

// Returns raw::StateUpdateArgs's next state.
AssociativeState UpdateState(const AssociativeState& state, const at::Tensor& features,
                             const at::Tensor& values, const at::Tensor& value_scales,
                             const at::Tensor& key_scales) {
  AssociativeState next{MakeRows(state.matrix, state.matrix.size(2)),
                        MakeRows(state.key_sum, state.key_sum.size(2))};
  LaunchKernel(features.device(),
               raw::StateUpdateArgs{.batch_size = features.size(0),
                                    .rows_per_sample = features.size(1),
                                    .key_dim = features.size(2) / raw::kDpfpExpansion,
                                    .hidden_size = values.size(2),
                                    .features = GetData<float>(features),
                                    .values = GetData<float>(values),
                                    .value_stride = values.stride(1),
                                    .value_scales = GetData<float>(value_scales),
                                    .key_scales = GetData<float>(key_scales),
                                    .matrix = GetData<float>(state.matrix),
                                    .key_sum = GetData<float>(state.key_sum),
                                    .next_matrix = GetData<float>(next.matrix),
                                    .next_key_sum = GetData<float>(next.key_sum)});
  return next;
}

// A row of `projections` is [key | delta | gate logit], and its gradient has the value's gradient
// in place of delta.
struct WriteBackward {
  at::Tensor weight;     // [key; value; gate] in the compute type.
  Tensors weight_grads;  // Their gradient buffers, as one tensor if they are adjacent.
  at::Tensor gate_bias_grad;
  AssociativeMemoryOptions options;
  bool state_needs_grad;
  const WeightGradSink* weight_grad_sink;

  Tensors operator()(const Tensors& saved, const Tensors& grads) const {
    const auto& [y, projections, features, betas, gammas, matrix, key_sum] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4], saved[5], saved[6]);
    const AssociativeState next_grad{grads[0].defined() ? grads[0] : at::zeros_like(matrix),
                                     grads[1].defined() ? grads[1] : at::zeros_like(key_sum)};
    const raw::FeatureMapArgs map = MakeFeatureMapArgs(projections, key_sum, options);
    const int64_t hidden_size = y.size(2);
    const at::Tensor ungated_delta_grad = ComputeGemm(features, next_grad.matrix);
    const at::Tensor update_products =
        ComputeGemm(projections.narrow(2, map.key_dim, hidden_size), next_grad.matrix.mT());
    const at::Tensor retrieval_products = ComputeGemm(ungated_delta_grad, matrix.mT());

    const at::Tensor projections_grad = MakeAlignedRows(y, projections.size(2), y.scalar_type());
    const at::Tensor gate_bias_grads = MakeRows(y, 1);
    const at::Tensor value_scales = MakeRows(y, 1);
    const at::Tensor key_scales = MakeRows(y, 1);
    LaunchKernel(y.device(), raw::WriteFeaturesBackwardArgs{
                                 .map = map,
                                 .betas = GetData<float>(betas),
                                 .gammas = GetData<float>(gammas),
                                 .update_products = GetData<float>(update_products),
                                 .retrieval_products = GetData<float>(retrieval_products),
                                 .next_key_sum_grad = GetData<float>(next_grad.key_sum),
                                 .type = ToRawType(y.scalar_type()),
                                 .key_grad = GetData(projections_grad),
                                 .gate_logit_grad = GetData(projections_grad.select(2, -1)),
                                 .gate_bias_grads = GetData<float>(gate_bias_grads),
                                 .value_scales = GetData<float>(value_scales),
                                 .key_scales = GetData<float>(key_scales)});
    at::Tensor value_grad = projections_grad.narrow(2, map.key_dim, hidden_size);
    at::mul_out(value_grad, ungated_delta_grad, betas);

    if (gate_bias_grad.defined()) {
      LaunchKernel(y.device(),
                   raw::ColumnSumArgs{map.row_count, 1, raw::DataType::kFloat32,
                                      GetData(gate_bias_grads), GetData<float>(gate_bias_grad)});
    }
    int64_t first_column = 0;
    for (const at::Tensor& weight_grad : weight_grads) {
      AccumulateProjectionWeightGrad(projections_grad.narrow(2, first_column, weight_grad.size(0)),
                                     y, weight_grad, weight_grad_sink);
      first_column += weight_grad.size(0);
    }
    const AssociativeState state_grad =
        state_needs_grad
            ? UpdateState(next_grad, features, ungated_delta_grad, value_scales, key_scales)
            : AssociativeState();
    return {ComputeProjectionGrad(projections_grad, weight), state_grad.matrix, state_grad.key_sum};
  }
};

// Returns WriteBackward::weight_grads. The three weights must be all trainable or all frozen.
Tensors ListWeightGrads(const AssociativeMemoryWeights& weights) {
  Tensors grads = {weights.key.grad, weights.value.grad, weights.gate.grad};
  const at::Tensor joined = ViewAdjacentRows(grads);
  if (joined.defined()) return {joined};
  const auto frozen_count = std::erase_if(grads, [](const auto& grad) { return !grad.defined(); });
  CHECK(frozen_count == 0 || grads.empty())
      << "only " << frozen_count << " of the key, value and gate weights are frozen";
  return grads;
}

}  // namespace

AssociativeState WriteAssociativeMemory(const at::Tensor& y,
                                        const AssociativeMemoryWeights& weights,
                                        const AssociativeState& state,
                                        const WeightGradSink* weight_grad_sink) {
  RECORD_USER_SCOPE("associative write forward");
  const Tensors masters = {weights.key.master, weights.gate_bias.master};
  const bool needs_grad = IsGradRequired({y, state.matrix, state.key_sum, masters[0], masters[1]});
  const int64_t samples_per_group =
      RequireRowGroups(y.size(0), {weights.gate_bias.master}, needs_grad);
  if (ShouldUseAssociativeReference(y, weights)) {
    return reference::WriteAssociativeMemory(y, weights, state);
  }
  const int64_t key_dim = weights.key_dim();
  const int64_t hidden_size = y.size(2);
  const at::Tensor input = y.contiguous();
  const auto [matrix, key_sum] = RequireAssociativeState(state, y, key_dim);
  const at::Tensor gate_bias = RequireContiguousVectors(weights.gate_bias.master, 1);
  const Tensors matrices = {weights.key.compute, weights.value.compute, weights.gate.compute};
  at::Tensor weight = ViewAdjacentRows(matrices);
  if (!weight.defined()) weight = at::cat(matrices, -2);
  const at::Tensor projections = MakeAlignedRows(y, key_dim + hidden_size + 1, at::kFloat);
  RunProjection(input.detach(), weight, projections);

  const at::Tensor features = MakeRows(y, matrix.size(1));
  const at::Tensor negated_read_weights = MakeRows(y, matrix.size(1));
  const at::Tensor betas = MakeRows(y, 1);
  const at::Tensor gammas = MakeRows(y, 1);
  LaunchKernel(y.device(), raw::WriteFeaturesForwardArgs{
                               .map = MakeFeatureMapArgs(projections, key_sum, weights.options),
                               .gate_logits = GetData<float>(projections.select(2, -1)),
                               .gate_bias = GetData<float>(gate_bias),
                               .gate_bias_stride = GetGroupStride(gate_bias),
                               .rows_per_group = samples_per_group * y.size(1),
                               .has_correction = weights.options.has_correction,
                               .features = GetData<float>(features),
                               .negated_read_weights = GetData<float>(negated_read_weights),
                               .betas = GetData<float>(betas),
                               .gammas = GetData<float>(gammas)});
  // The values become the deltas in place.
  const at::Tensor deltas = projections.narrow(2, key_dim, hidden_size);
  AccumulateGemm(negated_read_weights, matrix.detach(), deltas);
  AssociativeState next = UpdateState({matrix, key_sum}, features, deltas, betas, gammas);
  if (!needs_grad) return next;

  const WriteBackward compute_grads = {.weight = weight,
                                       .weight_grads = ListWeightGrads(weights),
                                       .gate_bias_grad = weights.gate_bias.grad,
                                       .options = weights.options,
                                       .state_needs_grad = IsGradRequired({matrix, key_sum}),
                                       .weight_grad_sink = weight_grad_sink};
  const Tensors outputs =
      AttachBackward({next.matrix, next.key_sum},
                     {.name = "associative write backward",
                      .inputs = {input, matrix, key_sum},
                      .masters = masters,
                      .saved = {input, projections, features, betas, gammas, matrix, key_sum},
                      .compute_grads = compute_grads});
  return {outputs[0], outputs[1]};
}

}  // namespace baton
