// Titans (Behrouz et al., 2024): each head of a layer has a two-layer MLP M. Every row reads M(its
// key), and each segment takes one gradient step on |M(previous row's key) - value|^2.
// For each matrix of M, the state is an offset and a momentum. M uses initial + offset + momentum.
#pragma once

#include "kernels/runtime/inner_gradient.h"
#include "model/hooks/layer_ops.h"
#include "model/memory.h"

namespace baton {

class Titans : public Memory {
 public:
  static std::vector<MemoryKey> DeclareKeys() {
    return {{"inner_expansion", int64_t{4}, "Titans: its MLP's width over the head size.", 1, 64},
            {"inner_lr", 0.5, "Titans: the limit of a segment's summed step sizes.", 0, 16}};
  }

  Titans(const MemoryOptions& options, const Architecture& backbone)
      : Memory(MakeSpec(options, backbone)), inner_lr_(options.GetValue<double>("inner_lr")) {}

  at::Tensor BeforeLayer(int64_t layer, const at::Tensor& x,
                         const MemoryState& state) const override {
    const auto get_weight = [&](const std::string& name) -> const Parameter& {
      return GetWeight(FormatLayerWeightName(layer, "titans." + name));
    };
    const size_t slot = 4 * FindHookedIndex(layer);
    const at::Tensor normed = NormalizeL2(x) * std::sqrt(x.size(2));
    const auto project = [&](const char* name) {  // Returns [batch_size, heads, rows, features].
      const at::Tensor rows = ApplyProjection(normed, get_weight(name), segment());
      return rows.unflatten(2, {state[slot].size(1), -1}).transpose(1, 2).contiguous();
    };
    const Tensors offsets = {state[slot] + state[slot + 2], state[slot + 1] + state[slot + 3]};
    const Tensors mlp = {offsets[0] + get_weight("initial_in").master,
                         offsets[1] + get_weight("initial_out").master};
    const at::Tensor keys = NormalizeL2(project("key.weight"));

    if (MemoryState* next_state = segment().next_state) {
      // The loss's curvature grows with the size of the values, so it is fixed.
      const at::Tensor values = NormalizeL2(project("value.weight"));
      const Tensors logits = project("gates.weight").chunk(3, 3);
      const at::Tensor gates = logits[0].slice(2, 1).sigmoid();
      // With a sum of at most 0.5, any number of equal pairs correct their error only once.
      const at::Tensor step_sizes = inner_lr_ * gates / (1 + gates.sum(2, true));
      const at::Tensor momentum_decay = (logits[1].mean(2, true) - 1).sigmoid();
      const at::Tensor retention = (logits[2].mean(2, true) + 5).sigmoid();
      const Tensors gradients = ComputeInnerGradients(mlp, [&](const Tensors& weights) {
        const at::Tensor errors = ApplyMlp(weights, keys.slice(2, 0, -1)) - values.slice(2, 1);
        const at::Tensor losses = errors.square().sum(3, true);
        if (x.size(1) > 1) segment().LogMetric("titans_loss", losses.mean({1, 2, 3}));
        return step_sizes * losses;
      });
      for (size_t i = 0; i < 2; ++i) {
        (*next_state)[slot + i] = retention * offsets[i];
        (*next_state)[slot + 2 + i] = momentum_decay * state[slot + 2 + i] - gradients[i];
      }
    }
    // The norm makes up for the small step sizes of a long segment.
    const at::Tensor read = NormalizeL2(ApplyMlp(mlp, keys), 1e-4) * std::sqrt(keys.size(3));
    return x +
           ApplyProjection(read.transpose(1, 2).flatten(2), get_weight("output.weight"), segment());
  }

 private:
  static at::Tensor ApplyMlp(const Tensors& weights, const at::Tensor& keys) {
    return NormalizeL2(at::silu(keys.matmul(weights[0].mT()))).matmul(weights[1]);
  }

  static MemorySpec MakeSpec(const MemoryOptions& options, const Architecture& backbone) {
    using enum WeightSpec::Init;
    const int64_t hidden_size = backbone.hidden_size,
                  width = backbone.head_count * backbone.head_dim;
    const int64_t expansion = options.GetValue<int64_t>("inner_expansion");
    const std::vector shape = {backbone.head_count, expansion * backbone.head_dim,
                               backbone.head_dim};
    MemorySpec spec{.has_layer_hooks = true,
                    .hooked_layers = options.ResolveLayers(backbone.layer_count,
                                                           ListUpperLayers(backbone.layer_count)),
                    .metric_names = {"titans_loss"}};
    for (const int64_t layer : spec.hooked_layers) {
      spec.weights.append_range(std::vector<WeightSpec>{
          {FormatLayerWeightName(layer, "titans.initial_in"), shape, kNormal, 1},
          {FormatLayerWeightName(layer, "titans.initial_out"), shape},
          MakeProjectionSpec(layer, "titans.key.weight", width, hidden_size),
          MakeProjectionSpec(layer, "titans.value.weight", width, hidden_size),
          MakeProjectionSpec(layer, "titans.gates.weight", 3 * backbone.head_count, hidden_size),
          MakeProjectionSpec(layer, "titans.output.weight", hidden_size, width, kZeros)});
      spec.states.insert(spec.states.end(), 4, {shape, layer, layer});
    }
    const double fraction = spec.GetHookedFraction(backbone.layer_count);
    spec.saved_elements_per_row = fraction * (2 * hidden_size + (10 + 15 * expansion) * width);
    spec.multiply_adds_per_row = fraction * width * (3 * hidden_size + 7 * shape[1]);
    return spec;
  }

  double inner_lr_;
};

}  // namespace baton
