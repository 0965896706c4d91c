#include "model/tuning/tuning_weights.h"

#include <ATen/ATen.h>

#include <cmath>
#include <format>
#include <regex>

#include "model/tuning/projections.h"

namespace baton {

void DeclareTuningWeights(const Architecture& architecture, const TuningOptions& tuning,
                          int64_t layer, std::vector<WeightSpec>& specs) {
  // The variance of `down` is that of PyTorch's nn.Linear, as in peft. `up` starts at 0.
  const auto declare_down = [&](const std::string& name, int64_t row_count, int64_t in_features) {
    specs.push_back({name,
                     {row_count, in_features},
                     WeightSpec::Init::kNormal,
                     1 / std::sqrt(3.0 * in_features)});
  };
  if (tuning.kind == TuningKind::kAdapter) {
    const std::string prefix = std::format("tuning.layers.{}.adapter.", layer);
    declare_down(prefix + "down", tuning.rank, architecture.hidden_size);
    specs.push_back({prefix + "up", {architecture.hidden_size, tuning.rank}});
  }
  for (const std::string_view module_name : kProjectionNames) {
    const LoraLayout layout = ResolveLoraLayout(architecture, tuning, layer, module_name);
    if (layout.output_ranges.empty()) continue;
    declare_down(layout.down_name, std::ssize(layout.output_ranges) * tuning.rank,
                 GetProjectionShape(architecture, module_name).in_features);
    int64_t up_row_count = 0;
    for (const FeatureRange& range : layout.output_ranges) up_row_count += range.count;
    specs.push_back({layout.up_name, {up_row_count, tuning.rank}});
  }
}

at::Tensor MergeLoraUpdate(const Architecture& architecture, const TuningOptions& tuning,
                           const std::string& weight_name, at::Tensor value,
                           const std::function<at::Tensor(const std::string& name)>& read_weight) {
  static const std::regex kLayerWeightPattern(R"(layers\.(\d+)\.(\w+)\.weight)");
  std::smatch match;
  if (!std::regex_match(weight_name, match, kLayerWeightPattern) ||
      !std::ranges::contains(kProjectionNames, match.str(2))) {
    return value;
  }
  const LoraLayout layout =
      ResolveLoraLayout(architecture, tuning, std::stoll(match.str(1)), match.str(2));
  if (layout.output_ranges.empty()) return value;
  const at::Tensor down = read_weight(layout.down_name).detach().to(value.options());
  const at::Tensor up = read_weight(layout.up_name).detach().to(value.options());
  value = value.detach().clone();
  for (int64_t down_row = 0, up_row = 0; const auto& [begin, count] : layout.output_ranges) {
    value.narrow(0, begin, count)
        .addmm_(up.narrow(0, up_row, count), down.narrow(0, down_row, tuning.rank), /*beta=*/1,
                tuning.alpha / tuning.rank);
    down_row += tuning.rank;
    up_row += count;
  }
  return value;
}

}  // namespace baton
