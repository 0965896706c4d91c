// One of a block's projections: its weight, its bias and its LoRA update.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "kernels/ops/linear.h"
#include "model/architecture.h"
#include "model/memory_options.h"

namespace baton {

class LinearLayer {
 public:
  // `module_name` is one of kProjectionNames. `weights` must outlive the layer.
  LinearLayer(const Architecture& architecture, const TuningOptions& tuning, int64_t layer,
              std::string_view module_name, const ParameterStore& weights);

  // Returns a forward-only layer that applies the same projection of G consecutive blocks to G
  // equal consecutive groups of rows.
  static LinearLayer Stack(std::span<const LinearLayer* const> layers);
  // Returns a view for the output features [begin, begin + count).
  LinearLayer SliceOutputs(int64_t begin, int64_t count) const;

  // `x` and `weight_grad_sink` are as in ApplyLinear().
  at::Tensor Apply(const at::Tensor& x, const WeightGradSink* weight_grad_sink) const;
  // For a caller that fuses bias() into the next op.
  at::Tensor ApplyWithoutBias(const at::Tensor& x, const WeightGradSink* weight_grad_sink) const;

  const Parameter& weight() const { return weight_; }
  const Parameter* bias() const { return bias_ ? &*bias_ : nullptr; }
  const LoraWeights* lora() const { return lora_ ? &*lora_ : nullptr; }

 private:
  Parameter weight_;
  std::optional<Parameter> bias_;
  std::optional<LoraWeights> lora_;
};

}  // namespace baton
