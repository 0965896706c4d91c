#include "model/tuning/mlp_layer.h"

#include <ATen/TensorOperators.h>

#include <format>
#include <ranges>
#include <vector>

#include "kernels/ops/mlp.h"

namespace baton {
namespace {

constexpr double kAdapterScale = 4;

}  // namespace

MlpLayer::MlpLayer(const Architecture& architecture, const TuningOptions& tuning, int64_t layer,
                   Activation activation, const ParameterStore& weights)
    : activation_(activation),
      in_(architecture, tuning, layer, "mlp_in", weights),
      out_(architecture, tuning, layer, "mlp_out", weights) {
  if (tuning.kind != TuningKind::kAdapter) return;
  const std::string prefix = std::format("tuning.layers.{}.adapter.", layer);
  adapter_ = {*weights.FindParameter(prefix + "down"), *weights.FindParameter(prefix + "up")};
}

MlpLayer MlpLayer::Stack(std::span<const MlpLayer* const> layers) {
  const auto collect = [&](const auto& select) {
    return layers | std::views::transform(select) | std::ranges::to<std::vector>();
  };
  MlpLayer stack = *layers.front();
  stack.in_ = LinearLayer::Stack(collect([](const MlpLayer* layer) { return &layer->in_; }));
  stack.out_ = LinearLayer::Stack(collect([](const MlpLayer* layer) { return &layer->out_; }));
  if (stack.adapter_) {
    stack.adapter_ = {
        StackParameters(collect([](const MlpLayer* layer) { return &layer->adapter_->down; })),
        StackParameters(collect([](const MlpLayer* layer) { return &layer->adapter_->up; }))};
  }
  return stack;
}

at::Tensor MlpLayer::ApplyWithoutOutputBias(const at::Tensor& x,
                                            const WeightGradSink* weight_grad_sink) const {
  at::Tensor output =
      ApplyMlp(x, {in_.weight(), in_.bias(), activation_, out_.weight(), in_.lora(), out_.lora()},
               weight_grad_sink);
  if (!adapter_) return output;
  const at::Tensor bottleneck =
      ApplyLinear(x, adapter_->down, nullptr, weight_grad_sink).relu() * kAdapterScale;
  return output + ApplyLinear(bottleneck, adapter_->up, nullptr, weight_grad_sink);
}

}  // namespace baton
