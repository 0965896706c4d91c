// A block's MLP, with its LoRA updates or its parallel adapter.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/runtime/op_types.h"
#include "model/tuning/linear_layer.h"

namespace baton {

class MlpLayer {
 public:
  // `weights` must outlive the layer.
  MlpLayer(const Architecture& architecture, const TuningOptions& tuning, int64_t layer,
           Activation activation, const ParameterStore& weights);

  // As LinearLayer::Stack().
  static MlpLayer Stack(std::span<const MlpLayer* const> layers);

  // Returns the MLP's output plus the adapter's. The caller fuses output_bias() into the next op.
  at::Tensor ApplyWithoutOutputBias(const at::Tensor& x,
                                    const WeightGradSink* weight_grad_sink) const;

  const Parameter* output_bias() const { return out_.bias(); }

 private:
  struct Adapter {
    Parameter down, up;
  };

  Activation activation_;
  LinearLayer in_, out_;
  std::optional<Adapter> adapter_;
};

}  // namespace baton
