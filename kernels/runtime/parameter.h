// A named view of a model's weight buffers (parameters.h). Ops accumulate a parameter's gradient
// directly into its view.
//
// Two element types appear throughout kernels/. The compute type is bf16, fp32 or fp64. The master
// type is fp32, or fp64 if the compute type is fp64.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "kernels/runtime/prepared_weights.h"

namespace baton {

constexpr at::ScalarType GetMasterType(at::ScalarType compute_type) {
  return compute_type == at::kDouble ? at::kDouble : at::kFloat;
}

inline constexpr int64_t kParameterAlignment = 64;  // In elements.

struct Parameter {
  std::string name;
  int64_t offset = 0;  // Index of the first element in its flat buffers.
  // Master type, unless ParameterSpec::needs_master lets it alias `compute`. If trainable, an
  // autograd leaf whose gradient accumulates into `grad`, so ordinary tensor code can use it.
  at::Tensor master;
  at::Tensor compute;  // Compute type. Aliases `master` if their types are equal.
  at::Tensor grad;     // Master type. Undefined unless the parameter is trainable.
  // True if no backward pass recomputes the forward passes that use this parameter. An op may then
  // take a faster path whose rounding differs from that of the differentiable path.
  bool is_inference_only = false;
  // The store's cache. Null except in the result of ParameterStore::BindPreparedWeights().
  std::shared_ptr<PreparedWeightCache> prepared_weights;
  // If set, the tensors are views of this element of ParameterStore::sharded_layers().
  std::optional<int64_t> sharded_layer;

  // Returns rows [begin, begin + count) as a Parameter that views the same three buffers.
  Parameter SliceRows(int64_t begin, int64_t count) const;
  // Returns the elements from index `begin` of this 1-D Parameter as a view of `shape`.
  Parameter ViewElements(int64_t begin, at::IntArrayRef shape) const;
  // Copies `values`, of any device and floating-point type, to `master` and `compute`.
  void Assign(const at::Tensor& values) const;
};

// Returns a view of G equally shaped parameters of one store, with a leading dimension of size G.
// Their offsets must ascend by a constant stride, as the same weight's do in consecutive layers.
// The result is for forward passes only: it has no gradient.
Parameter StackParameters(std::span<const Parameter* const> parameters);

}  // namespace baton
