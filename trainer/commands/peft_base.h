// The base model of a peft adapter. An adapter is correct only on the weights it was trained on, so
// export and import both compare them.
#pragma once

#include <filesystem>
#include <string>

#include "model/initialize.h"

namespace baton {

struct PeftBase {
  std::string name;  // A hub name or an absolute path.
  std::filesystem::path directory;
  PartialWeightSource weights;
};

// Opens the model `name`, and downloads it if necessary. Throws a UserError unless it is a plain
// transformers model with the blocks of spec.backbone.
PeftBase OpenPeftBase(const std::string& name, const ModelSpec& spec);

// Returns a digest of the values of the frozen weights in `source`, whatever their stored type.
std::string DigestFrozenWeights(const ModelSpec& spec, const WeightSource& source);

// Throws a UserError unless `digest` is DigestFrozenWeights() of `base`.
void RequireBaseDigest(const PeftBase& base, const ModelSpec& spec, const std::string& digest);

}  // namespace baton
