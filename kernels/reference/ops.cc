#include "kernels/reference/ops.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <cmath>
#include <numbers>

#include "kernels/runtime/dispatch.h"
#include "kernels/runtime/stacked_vectors.h"

namespace baton::reference {
namespace {

at::Tensor ApplyDropout(const at::Tensor& x, const DropoutOptions& dropout) {
  return dropout.probability == 0 ? x : x * MakeDropoutFactors(dropout, x.size(1), x.options());
}

// Returns the master weight of `vector`; if it is stacked, with each group's vector once per row.
at::Tensor BroadcastToRows(const Parameter& vector, int64_t row_count) {
  const at::Tensor& master = vector.master;
  return IsStackedVector(master) ? master.repeat_interleave(row_count / master.size(0), 0) : master;
}

at::Tensor AddBias(const at::Tensor& x, const Parameter* bias) {
  return bias != nullptr ? x + BroadcastToRows(*bias, x.size(0)) : x;
}

// Applies `norm` to the last dimension of x, which is [row_count, n] or [row_count, head_count, n].
at::Tensor Normalize(const at::Tensor& x, const NormOptions& norm) {
  const at::Tensor centered = norm.is_rms_norm ? x : x - x.mean(-1, true);
  const at::Tensor standardized =
      centered * (centered.square().mean(-1, true) + norm.epsilon).rsqrt();
  const at::Tensor weight = BroadcastToRows(*norm.weight, x.size(0)) + norm.weight_offset;
  return AddBias(standardized * (x.dim() == 3 ? weight.unsqueeze(-2) : weight), norm.bias);
}

// `heads` is [row_count, head_count, head_dim].
at::Tensor ApplyQkNorm(const at::Tensor& heads, const QkNormOptions& qk_norm) {
  if (!qk_norm.IsEnabled()) return heads;
  const auto normalize = [](const at::Tensor& x, const NormOptions& norm) {
    return x.size(1) > 0 ? Normalize(x, norm) : x;
  };
  return at::cat({normalize(heads.slice(1, 0, qk_norm.query_head_count), qk_norm.query_norm),
                  normalize(heads.slice(1, qk_norm.query_head_count), qk_norm.key_norm)},
                 1);
}

}  // namespace

at::Tensor ComputeEmbeddings(const at::Tensor& source_indices, const at::Tensor& positions,
                             const at::Tensor& extra_embeddings, const Parameter& token_table,
                             const Parameter* position_table, const DropoutOptions& dropout,
                             double token_scale) {
  at::Tensor x = token_table.master.index_select(0, source_indices.clamp_min(0)) * token_scale;
  if (extra_embeddings.defined() && extra_embeddings.size(0) > 0) {
    x = at::where((source_indices < 0).unsqueeze(1),
                  extra_embeddings.index_select(0, (-1 - source_indices).clamp_min(0)), x);
  }
  if (position_table != nullptr) x = x + position_table->master.index_select(0, positions);
  return ApplyDropout(x, dropout);
}

AddNormResult ApplyAddNorm(const at::Tensor& residual, const SublayerOutput& sublayer_output,
                           const NormOptions& norm, at::ScalarType normed_type) {
  at::Tensor sum = residual;
  if (sublayer_output.value.defined()) {
    const at::Tensor addend =
        ApplyDropout(AddBias(sublayer_output.value, sublayer_output.bias), sublayer_output.dropout);
    sum = residual.defined() ? residual + addend : addend;
  }
  return {residual.defined() ? sum : at::Tensor(),
          norm.weight != nullptr ? Normalize(sum, norm).to(normed_type) : at::Tensor()};
}

at::Tensor ApplyActivation(const at::Tensor& x, const Parameter* bias, Activation activation) {
  const at::Tensor biased = AddBias(x, bias);
  if (activation == Activation::kGeluTanh) return at::gelu(biased, "tanh");
  if (activation == Activation::kGelu) return at::gelu(biased);
  const std::vector<at::Tensor> halves = biased.chunk(2, 1);
  if (activation == Activation::kSwiGlu) return at::silu(halves[0]) * halves[1];
  // (1 + tanh(u)) / 2 = sigmoid(2 u). The gradient of at::gelu() cancels in 1 - tanh(u)^2, and a
  // large second half amplifies that error to about 100 ulps.
  const at::Tensor& gate = halves[0];
  const at::Tensor doubled_u = std::sqrt(8 / std::numbers::pi) * (gate + 0.044715 * gate.pow(3));
  return gate * at::log_sigmoid(doubled_u).exp() * halves[1];
}

at::Tensor ApplyRotaryEmbedding(const at::Tensor& x, const at::Tensor& positions,
                                const at::Tensor& cos_sin_table, int64_t head_count,
                                int64_t head_dim, const QkNormOptions& qk_norm) {
  const int64_t pair_count = cos_sin_table.size(2);
  const at::Tensor cos_sin = cos_sin_table.index_select(0, positions);
  const at::Tensor cosine = cos_sin.narrow(1, 0, 1);
  const at::Tensor sine = cos_sin.narrow(1, 1, 1);
  const at::Tensor by_head = ApplyQkNorm(
      x.narrow(1, 0, head_count * head_dim).unflatten(1, {head_count, head_dim}), qk_norm);
  const at::Tensor first = by_head.narrow(2, 0, pair_count);
  const at::Tensor second = by_head.narrow(2, pair_count, pair_count);
  const at::Tensor rotated =
      at::cat({first * cosine - second * sine, second * cosine + first * sine,
               by_head.slice(2, 2 * pair_count)},
              2);
  return at::cat({rotated.flatten(1), x.slice(1, head_count * head_dim)}, 1);
}

at::Tensor ComputeCrossEntropySum(const at::Tensor& x, const Parameter& lm_head,
                                  const at::Tensor& labels) {
  return -at::linear(x, lm_head.master).log_softmax(1).gather(1, labels.unsqueeze(1)).sum();
}

void ApplyAdamWUpdate(const Parameter& parameter, const at::Tensor& first_moment,
                      const at::Tensor& second_moment, const at::Tensor& grad_scale,
                      const AdamWOptions& options) {
  const at::NoGradGuard no_grad;
  const at::Tensor grad = parameter.grad * grad_scale;
  const at::Tensor new_first_moment = first_moment.view_as(grad).lerp(grad, 1 - options.beta1);
  const at::Tensor new_second_moment =
      second_moment.view_as(grad).lerp(grad.square(), 1 - options.beta2);
  const at::Tensor denominator =
      (new_second_moment / (1 - std::pow(options.beta2, options.step_count))).sqrt() +
      options.epsilon;
  const at::Tensor new_master =
      parameter.master * (1 - options.learning_rate * options.weight_decay) -
      options.learning_rate / (1 - std::pow(options.beta1, options.step_count)) * new_first_moment /
          denominator;
  const auto assign_unless_skipped = [&](const at::Tensor& target, const at::Tensor& value) {
    target.copy_(at::where(grad_scale.isnan(), target, value.view_as(target)));
  };
  assign_unless_skipped(first_moment, new_first_moment);
  assign_unless_skipped(second_moment, new_second_moment);
  assign_unless_skipped(parameter.master, new_master);
  parameter.grad.zero_();
}

void ApplySgdUpdate(const Parameter& parameter, const at::Tensor& direction,
                    const at::Tensor& grad_scale, double decay_factor, double learning_rate) {
  const at::NoGradGuard no_grad;
  const at::Tensor& master = parameter.master;
  master.copy_(
      at::where(grad_scale.isnan(), master, master * decay_factor - learning_rate * direction));
  parameter.grad.zero_();
}

}  // namespace baton::reference
