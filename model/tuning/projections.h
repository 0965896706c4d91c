// A block's four projections: their shapes, and the parts that TuningOptions::targets selects.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/ops/lora.h"
#include "model/architecture.h"
#include "model/memory_options.h"

namespace baton {

// Baton's module names: layer 3 has the matrix "layers.3.qkv.weight", for example.
inline constexpr std::array<std::string_view, 4> kProjectionNames = {"qkv", "attention_out",
                                                                     "mlp_in", "mlp_out"};

struct ProjectionShape {
  int64_t in_features = 0;
  // The output sizes of the fused parts, in order: query, key and value, or gate and up.
  std::vector<int64_t> part_sizes;

  int64_t CountOutputFeatures() const;
};

// `module_name` is one of kProjectionNames.
ProjectionShape GetProjectionShape(const Architecture& architecture, std::string_view module_name);

// The LoRA update of one projection in one layer.
struct LoraLayout {
  std::vector<FeatureRange> output_ranges;  // As in LoraWeights. Empty if there is no update.
  std::string down_name, up_name;           // The names of LoraWeights::down and up.
};

// Throws a UserError if tuning.targets has a name that the family lacks, or selects both a fused
// projection and one of its parts.
LoraLayout ResolveLoraLayout(const Architecture& architecture, const TuningOptions& tuning,
                             int64_t layer, std::string_view module_name);

}  // namespace baton
