#include "model/io/exported_weights.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/error.h"
#include "base/logging.h"
#include "model/tuning/tuning_weights.h"

namespace baton {

WeightConverter MakeMergingConverter(const ModelSpec& spec, ExternalLayout layout) {
  if (layout == ExternalLayout::kBackbone && !GetMemorySpec(spec).weights.empty()) {
    throw UserError("the authors' code has no {} memory, so its weights have no names there",
                    spec.memory.kind);
  }
  if (spec.tuning.kind == TuningKind::kAdapter) {
    throw UserError("an adapter can't be merged into the backbone's weights, as LoRA can");
  }
  return [spec, layout](const WeightSource& source, const TensorSink& sink) {
    const std::vector<WeightSpec> weights = ListWeightSpecs(spec);
    for (const WeightSpec& weight : weights) {
      if (weight.name.starts_with("tuning.")) continue;
      const WeightMapping mapping(spec.backbone, weight.name, layout);
      const std::vector<at::Tensor> parts = mapping.SplitToExternal(MergeLoraUpdate(
          spec.backbone, spec.tuning, weight.name, source(weight),
          [&](const std::string& name) { return ReadNamedWeight(weights, source, name); }));
      for (size_t i = 0; i < parts.size(); ++i)
        sink(mapping.prefix() + mapping.names().at(i), parts[i]);
    }
  };
}

at::Tensor ReadNamedWeight(const std::vector<WeightSpec>& weights, const WeightSource& source,
                           const std::string& name) {
  const auto weight = std::ranges::find(weights, name, &WeightSpec::name);
  CHECK(weight != weights.end()) << "the model has no weight '" << name << "'";
  return source(*weight);
}

}  // namespace baton
