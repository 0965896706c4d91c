#include "model/tuning/linear_layer.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <utility>
#include <vector>

#include "model/tuning/projections.h"

namespace baton {
namespace {

// Returns the part of `lora` for the output features [begin, begin + count), if it has one.
std::optional<LoraWeights> SliceLoraOutputs(const LoraWeights& lora, int64_t begin, int64_t count) {
  std::vector<FeatureRange> ranges;
  int64_t skipped_range_count = 0, skipped_row_count = 0, row_count = 0;
  for (const FeatureRange& range : lora.output_ranges) {
    const int64_t range_end = range.begin + range.count;
    const int64_t first = std::clamp(begin, range.begin, range_end);
    const int64_t end = std::clamp(begin + count, range.begin, range_end);
    skipped_range_count += first == range_end ? 1 : 0;
    skipped_row_count += first - range.begin;
    row_count += end - first;
    if (first < end) ranges.push_back({first - begin, end - first});
  }
  if (ranges.empty()) return std::nullopt;
  return LoraWeights{
      lora.down.SliceRows(skipped_range_count * lora.rank(), std::ssize(ranges) * lora.rank()),
      lora.up.SliceRows(skipped_row_count, row_count), ranges, lora.scale};
}

}  // namespace

LinearLayer::LinearLayer(const Architecture& architecture, const TuningOptions& tuning,
                         int64_t layer, std::string_view module_name,
                         const ParameterStore& weights) {
  const std::string name = std::format("layers.{}.{}", layer, module_name);
  weight_ = weights.BindPreparedWeights(*weights.FindParameter(name + ".weight"));
  if (const Parameter* bias = weights.FindParameter(name + ".bias")) bias_ = *bias;
  LoraLayout layout = ResolveLoraLayout(architecture, tuning, layer, module_name);
  if (layout.output_ranges.empty()) return;
  lora_ = {*weights.FindParameter(layout.down_name), *weights.FindParameter(layout.up_name),
           std::move(layout.output_ranges), tuning.alpha / tuning.rank};
}

LinearLayer LinearLayer::Stack(std::span<const LinearLayer* const> layers) {
  const auto stack_parameter = [&](const auto& select) {
    return StackParameters(layers | std::views::transform(select) | std::ranges::to<std::vector>());
  };
  LinearLayer stack = *layers.front();
  stack.weight_ = stack_parameter([](const LinearLayer* layer) { return &layer->weight_; });
  if (stack.bias_) stack.bias_ = stack_parameter(&LinearLayer::bias);
  if (stack.lora_) {
    stack.lora_->down = stack_parameter([](const auto* layer) { return &layer->lora()->down; });
    stack.lora_->up = stack_parameter([](const auto* layer) { return &layer->lora()->up; });
  }
  return stack;
}

LinearLayer LinearLayer::SliceOutputs(int64_t begin, int64_t count) const {
  LinearLayer slice = *this;
  slice.weight_ = weight_.SliceRows(begin, count);
  if (bias_) slice.bias_ = bias_->SliceRows(begin, count);
  if (lora_) slice.lora_ = SliceLoraOutputs(*lora_, begin, count);
  return slice;
}

at::Tensor LinearLayer::Apply(const at::Tensor& x, const WeightGradSink* weight_grad_sink) const {
  return ApplyLinear(x, weight_, bias(), weight_grad_sink, lora());
}

at::Tensor LinearLayer::ApplyWithoutBias(const at::Tensor& x,
                                         const WeightGradSink* weight_grad_sink) const {
  return ApplyLinear(x, weight_, nullptr, weight_grad_sink, lora());
}

}  // namespace baton
