// The weights that LoRA and adapters add to a frozen backbone. Their names start with "tuning.".
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "model/architecture.h"
#include "model/memory_options.h"
#include "model/weight_spec.h"

namespace baton {

// Appends the layer's LoRA or adapter weights, if any, to `specs`. Throws a UserError for invalid
// tuning.targets.
void DeclareTuningWeights(const Architecture& architecture, const TuningOptions& tuning,
                          int64_t layer, std::vector<WeightSpec>& specs);

// Returns `value`, the backbone weight `weight_name`, plus its LoRA update; or `value` itself if it
// has none. `read_weight` returns a tuning weight by name. The sum is a new tensor with the type
// and device of `value`, so pass fp32 or fp64.
at::Tensor MergeLoraUpdate(const Architecture& architecture, const TuningOptions& tuning,
                           const std::string& weight_name, at::Tensor value,
                           const std::function<at::Tensor(const std::string& name)>& read_weight);

}  // namespace baton
