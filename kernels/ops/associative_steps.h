// The steps that associative_read.cc and associative_write.cc share. Include it nowhere else.
#pragma once

#include <ATen/ATen.h>

#include <utility>

#include "base/logging.h"
#include "kernels/ops/associative_memory.h"
#include "kernels/ops/gemm.h"
#include "kernels/raw/associative_memory_args.h"
#include "kernels/runtime/dispatch.h"

namespace baton {

inline bool ShouldUseAssociativeReference(const at::Tensor& x,
                                          const AssociativeMemoryWeights& weights) {
  return ShouldUseReference(x) || weights.key_dim() > raw::kMaxDpfpKeyDim;
}

inline AssociativeState RequireAssociativeState(const AssociativeState& state, const at::Tensor& x,
                                                int64_t key_dim) {
  const int64_t feature_count = raw::kDpfpExpansion * key_dim;
  return {RequireContiguous(state.matrix, at::kFloat, {x.size(0), feature_count, x.size(2)}),
          RequireContiguous(state.key_sum, at::kFloat, {x.size(0), 1, feature_count})};
}

// Returns an uninitialized [batch_size, row_count, column_count] with the first two sizes of `x`.
inline at::Tensor MakeRows(const at::Tensor& x, int64_t column_count,
                           at::ScalarType type = at::kFloat) {
  return at::empty({x.size(0), x.size(1), column_count}, x.options().dtype(type));
}

// out = x @ weight^T, where `weight` may be stacked.
inline void RunProjection(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& out) {
  if (weight.dim() == 2) return RunGemm(x.flatten(0, 1), weight.t(), out.flatten(0, 1));
  CHECK(x.size(0) % weight.size(0) == 0)
      << "batch_size " << x.size(0) << " is not a multiple of group_count " << weight.size(0);
  // Not view(), which would drop the padding from the row stride if a group has one row.
  const int64_t rows_per_group = x.size(0) * x.size(1) / weight.size(0);
  RunGemm(x.view({weight.size(0), rows_per_group, x.size(2)}), weight.mT(),
          out.as_strided({weight.size(0), rows_per_group, out.size(2)},
                         {rows_per_group * out.stride(1), out.stride(1), 1}));
}

// Returns the gradient of RunProjection()'s x.
inline at::Tensor ComputeProjectionGrad(const at::Tensor& out_grad, const at::Tensor& weight) {
  at::Tensor x_grad = MakeRows(out_grad, weight.size(1), weight.scalar_type());
  RunGemm(out_grad.flatten(0, 1), weight, x_grad.flatten(0, 1));
  return x_grad;
}

// Accumulates the gradient of RunProjection()'s weight, or hands that job to the sink.
inline void AccumulateProjectionWeightGrad(const at::Tensor& out_grad, const at::Tensor& x,
                                           const at::Tensor& weight_grad,
                                           const WeightGradSink* weight_grad_sink) {
  if (!weight_grad.defined()) return;
  DeferredWeightGrad job{.grad_buffer = weight_grad,
                         .out_grad = out_grad.flatten(0, 1),
                         .x = x.detach().flatten(0, 1)};
  if (weight_grad_sink != nullptr) {
    (*weight_grad_sink)(std::move(job));
  } else {
    RunWeightGrad(job);
  }
}

// The keys are the first key_dim columns of `projections`.
inline raw::FeatureMapArgs MakeFeatureMapArgs(const at::Tensor& projections,
                                              const at::Tensor& key_sum,
                                              const AssociativeMemoryOptions& options) {
  return {.row_count = projections.size(0) * projections.size(1),
          .rows_per_sample = projections.size(1),
          .key_dim = key_sum.size(2) / raw::kDpfpExpansion,
          .normalizes_features = options.normalizes_features,
          .has_denominator = options.has_denominator,
          .keys = GetData<float>(projections),
          .key_stride = projections.stride(1),
          .key_sum = GetData<float>(key_sum)};
}

}  // namespace baton
