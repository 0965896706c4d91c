// Converts a model's weights to an external state dict: the inverse of PretrainedWeights.
#pragma once

#include "model/io/state_dict_writer.h"
#include "model/io/weight_mapping.h"

namespace baton {

// Returns a converter to the names of `layout`, with LoRA merged into the backbone. With
// ExternalLayout::kBackbone, the result is a Hugging Face model's state dict. Throws a UserError if
// a weight has no name in `layout`.
WeightConverter MakeMergingConverter(const ModelSpec& spec, ExternalLayout layout);

// Returns the weight `name` of `source`. It must be one of `weights`.
at::Tensor ReadNamedWeight(const std::vector<WeightSpec>& weights, const WeightSource& source,
                           const std::string& name);

}  // namespace baton
