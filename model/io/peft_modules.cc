#include "model/io/peft_modules.h"

#include <format>

#include "model/tuning/projections.h"

namespace baton {
namespace {

void AppendLoraModules(const ModelSpec& spec, int64_t layer, std::string_view projection,
                       std::vector<LoraModule>& modules) {
  const LoraLayout layout = ResolveLoraLayout(spec.backbone, spec.tuning, layer, projection);
  const WeightMapping mapping(spec.backbone, std::format("layers.{}.{}.weight", layer, projection),
                              ExternalLayout::kBackbone);
  const ProjectionShape shape = GetProjectionShape(spec.backbone, projection);
  const std::vector<int64_t> part_sizes =
      mapping.names().size() > 1 ? shape.part_sizes : std::vector{shape.CountOutputFeatures()};
  int64_t down_row = 0, up_row = 0;
  for (const FeatureRange& range : layout.output_ranges) {
    for (int64_t begin = 0, i = 0; i < std::ssize(part_sizes); begin += part_sizes[i++]) {
      if (begin < range.begin || begin >= range.begin + range.count) continue;
      const std::string& weight_name = mapping.names()[i];
      modules.push_back({.name = weight_name.substr(0, weight_name.rfind('.')),
                         .down_name = layout.down_name,
                         .up_name = layout.up_name,
                         .down_row = down_row,
                         .up_row = up_row,
                         .in_features = shape.in_features,
                         .out_features = part_sizes[i],
                         .mapping = mapping});
      up_row += part_sizes[i];
    }
    down_row += spec.tuning.rank;
  }
}

}  // namespace

std::vector<LoraModule> ListLoraModules(const ModelSpec& spec) {
  std::vector<LoraModule> modules;
  for (int64_t layer = 0; layer < spec.backbone.layer_count; ++layer) {
    for (const std::string_view projection : kProjectionNames)
      AppendLoraModules(spec, layer, projection, modules);
  }
  return modules;
}

}  // namespace baton
