#include "kernels/reference/memory_ops.h"

#include <ATen/ATen.h>

#include <vector>

#include "kernels/raw/associative_memory_args.h"
#include "kernels/reference/ops.h"

namespace baton::reference {
namespace {

// Returns x [batch_size, row_count, hidden_size] @ weight^T + bias, in the master type.
at::Tensor ApplyProjection(const at::Tensor& x, const Parameter& weight,
                           const Parameter* bias = nullptr) {
  const int64_t group_count = weight.master.dim() == 3 ? weight.master.size(0) : 1;
  at::Tensor out = at::matmul(
      x.to(weight.master.scalar_type()).reshape({group_count, -1, x.size(2)}), weight.master.mT());
  if (bias != nullptr) out = out + bias->master.unsqueeze(-2);
  return out.reshape({x.size(0), x.size(1), -1});
}

at::Tensor ComputeDpfpFeatures(const at::Tensor& x, bool normalizes_features) {
  const at::Tensor rectified = at::cat({x, -x}, 2).relu();
  std::vector<at::Tensor> products;
  for (int64_t shift = 1; shift <= raw::kDpfpOrder; ++shift) {
    products.push_back(rectified * rectified.roll(shift, 2));
  }
  at::Tensor features = at::cat(products, 2);
  if (!normalizes_features) return features;
  return features /
         at::linalg_vector_norm(features, 2, {2}, /*keepdim=*/true).clamp_min(raw::kMinFeatureNorm);
}

// Returns [batch_size, row_count, 1].
at::Tensor ComputeNormalizer(const at::Tensor& features, const at::Tensor& key_sum,
                             const AssociativeMemoryOptions& options) {
  const at::Tensor normalizer = at::bmm(features, key_sum.mT()) + raw::kNormalizerEpsilon;
  // Unlike a new tensor, this gives key_sum a gradient of zeros, as the fused ops do.
  return options.has_denominator ? normalizer : normalizer.clone().fill_(1);
}

// Returns [batch_size, row_count, 1].
at::Tensor ComputeGamma(const at::Tensor& key, const at::Tensor& normalizer,
                        const at::Tensor& key_sum, const AssociativeMemoryOptions& options) {
  if (!options.has_denominator) return at::zeros_like(normalizer);
  if (!options.has_correction) return at::ones_like(normalizer);
  const at::Tensor squared_norm =
      key.square().sum(2, true) +
      (options.normalizes_features ? raw::kUnitNormEpsilon : raw::kNormalizerEpsilon);
  return at::where(key_sum.any(2, true), (1 - normalizer / squared_norm).clamp(0, 1), 1);
}

}  // namespace

AddCastResult ApplyAddCast(const at::Tensor& residual, const SublayerOutput& sublayer_output,
                           const AddCastOptions& options) {
  AddCastResult result{ApplyAddNorm(residual, sublayer_output, {}, options.compute_type).residual};
  if (options.copies_all_rows) result.copy = result.residual.to(options.compute_type);
  if (options.suffix_row_count > 0) {
    result.suffix = result.residual.unflatten(0, {options.batch_size, -1})
                        .slice(1, -options.suffix_row_count)
                        .to(options.compute_type);
  }
  return result;
}

AssociativeReadResult ReadAssociativeMemory(const at::Tensor& x,
                                            const AssociativeMemoryWeights& weights,
                                            const AssociativeState& state) {
  const at::Tensor query =
      ComputeDpfpFeatures(ApplyProjection(x, weights.query), weights.options.normalizes_features);
  return {at::bmm(query / ComputeNormalizer(query, state.key_sum, weights.options), state.matrix),
          state};
}

AssociativeState WriteAssociativeMemory(const at::Tensor& y,
                                        const AssociativeMemoryWeights& weights,
                                        const AssociativeState& state) {
  const at::Tensor key =
      ComputeDpfpFeatures(ApplyProjection(y, weights.key), weights.options.normalizes_features);
  const at::Tensor normalizer = ComputeNormalizer(key, state.key_sum, weights.options);
  const at::Tensor beta = ApplyProjection(y, weights.gate, &weights.gate_bias).sigmoid();
  const at::Tensor delta =
      ApplyProjection(y, weights.value) - at::bmm(key / normalizer, state.matrix);
  const at::Tensor gamma =
      ComputeGamma(key.detach(), normalizer.detach(), state.key_sum, weights.options);
  return {state.matrix + at::bmm(key.mT(), beta * delta),
          state.key_sum + (gamma * key).sum(1, true)};
}

}  // namespace baton::reference
