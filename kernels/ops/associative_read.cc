#include <ATen/ATen.h>

#include <tuple>

#include "kernels/ops/associative_memory.h"
#include "kernels/ops/associative_steps.h"
#include "kernels/reference/memory_ops.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/stacked_vectors.h"

namespace baton {
namespace {

// The node's outputs are the values and, if the state needs a gradient, the state's aliases.
struct ReadBackward {
  Parameter query;
  AssociativeMemoryOptions options;
  const WeightGradSink* weight_grad_sink;

  Tensors operator()(const Tensors& saved, const Tensors& grads) const {
    const auto& [x, queries, read_weights, matrix, key_sum] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    const at::Tensor& values_grad = grads[0];
    const bool state_needs_grad = grads.size() > 1;
    if (!values_grad.defined()) return {{}, grads[1], grads[2]};

    const at::Tensor read_weights_grad = ComputeGemm(values_grad, matrix.mT());
    const at::Tensor query_grad = MakeRows(x, queries.size(2), x.scalar_type());
    const at::Tensor key_sum_scales = at::empty({x.size(0), 1, x.size(1)}, read_weights.options());
    LaunchKernel(x.device(),
                 raw::ReadFeaturesBackwardArgs{.map = MakeFeatureMapArgs(queries, key_sum, options),
                                               .type = ToRawType(read_weights.scalar_type()),
                                               .read_weights_grad = GetData(read_weights_grad),
                                               .key_sum_grad_scales = GetData(key_sum_scales),
                                               .key_grad_type = ToRawType(x.scalar_type()),
                                               .key_grad = GetData(query_grad)});
    AccumulateProjectionWeightGrad(query_grad, x, query.grad, weight_grad_sink);
    const at::Tensor x_grad = ComputeProjectionGrad(query_grad, query.compute);
    if (!state_needs_grad) return {x_grad, {}, {}};
    return {x_grad, AddProduct(grads[1], read_weights.mT(), values_grad),
            AddProduct(grads[2], key_sum_scales, read_weights)};
  }

  // Adds a @ b to `sum` in place and returns it. An undefined `sum` is zero.
  static at::Tensor AddProduct(at::Tensor sum, const at::Tensor& a, const at::Tensor& b) {
    if (sum.defined()) {
      AccumulateGemm(a, b, sum);
    } else {
      sum = MakeRows(a, b.size(2));
      RunGemm(a, b, sum);
    }
    return sum;
  }
};

}  // namespace

AssociativeReadResult ReadAssociativeMemory(const at::Tensor& x,
                                            const AssociativeMemoryWeights& weights,
                                            const AssociativeState& state,
                                            const WeightGradSink* weight_grad_sink) {
  RECORD_USER_SCOPE("associative read forward");
  const bool needs_grad = IsGradRequired({x, state.matrix, state.key_sum, weights.query.master});
  RequireRowGroups(x.size(0), {weights.gate_bias.master}, needs_grad);
  if (ShouldUseAssociativeReference(x, weights)) {
    return reference::ReadAssociativeMemory(x, weights, state);
  }
  const at::Tensor input = x.contiguous();
  const auto [matrix, key_sum] = RequireAssociativeState(state, x, weights.key_dim());
  const at::Tensor queries = MakeRows(x, weights.key_dim());
  RunProjection(input.detach(), weights.query.compute, queries);

  // For one row, as in decoding, casting the matrix would take longer than the GEMM.
  const at::ScalarType type = x.size(1) == 1 ? at::kFloat : x.scalar_type();
  const at::Tensor read_weights = MakeRows(x, matrix.size(1), type);
  LaunchKernel(x.device(), raw::ReadFeaturesForwardArgs{
                               .map = MakeFeatureMapArgs(queries, key_sum, weights.options),
                               .type = ToRawType(type),
                               .read_weights = GetData(read_weights)});
  const at::Tensor cast_matrix = matrix.detach().to(type);
  Tensors outputs = {ComputeGemm(read_weights, cast_matrix)};
  if (!needs_grad) return {outputs[0], state};

  const bool state_needs_grad = IsGradRequired({matrix, key_sum});
  if (state_needs_grad) outputs.insert(outputs.end(), {matrix.detach(), key_sum.detach()});
  outputs = AttachBackward(
      outputs, {.name = "associative read backward",
                .inputs = {input, matrix, key_sum},
                .masters = {weights.query.master},
                .saved = {input, queries, read_weights, cast_matrix, key_sum},
                .compute_grads = ReadBackward{weights.query, weights.options, weight_grad_sink}});
  return {outputs[0], state_needs_grad ? AssociativeState{outputs[1], outputs[2]} : state};
}

}  // namespace baton
