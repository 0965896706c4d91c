// Building blocks for a memory that has its own weights in some layers.
#pragma once

#include <ATen/ATen.h>

#include <cmath>
#include <cstdint>
#include <format>
#include <string>
#include <string_view>

#include "kernels/ops/linear.h"
#include "model/hooks/segment_context.h"
#include "model/weight_spec.h"

namespace baton {

// The weights of two memories in one model must have different names, so `name` should start with
// the memory's kind.
inline std::string FormatLayerWeightName(int64_t layer, std::string_view name) {
  return std::format("memory.layers.{}.{}", layer, name);
}

// Declares a matrix for ApplyProjection(), which is sharded with `layer`. By default it is
// initialized with the variance of torch.nn.Linear.
inline WeightSpec MakeProjectionSpec(int64_t layer, std::string_view name, int64_t out_features,
                                     int64_t in_features,
                                     WeightSpec::Init init = WeightSpec::Init::kNormal) {
  return {.name = FormatLayerWeightName(layer, name),
          .shape = {out_features, in_features},
          .init = init,
          .stddev = 1 / std::sqrt(3.0 * in_features),
          .layer = layer};
}

// Returns x [batch_size, row_count, in_features] @ weight^T in the master type. The GEMMs run in
// the compute type, and the schedule can defer the weight's gradient.
inline at::Tensor ApplyProjection(const at::Tensor& x, const Parameter& weight,
                                  const SegmentContext& segment) {
  const at::ScalarType compute_type = weight.compute.scalar_type();
  return ApplyLinear(x.flatten(0, 1).to(compute_type), weight, nullptr, segment.weight_grad_sink)
      .unflatten(0, {x.size(0), x.size(1)})
      .to(GetMasterType(compute_type));
}

// Scales the vectors along the last dimension to an L2 norm of 1. `epsilon` is added to its square.
inline at::Tensor NormalizeL2(const at::Tensor& x, double epsilon = 1e-6) {
  return x * (x.square().sum(-1, /*keepdim=*/true) + epsilon).rsqrt();
}

}  // namespace baton
