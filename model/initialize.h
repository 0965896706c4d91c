// Where a model's weights come from: weight sources, and random initialization.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "model/model.h"

namespace baton {

// Returns the values of one weight, in any floating-point type and with any strides. A source reads
// or draws them on each call and keeps no copy, so that a caller can hold one weight at a time.
using WeightSource = std::function<at::Tensor(const WeightSpec& weight)>;

// A source that has only some of a model's weights.
struct PartialWeightSource {
  std::set<std::string> names;
  WeightSource read_weight;
};

// Returns a source that reads the weights of `loaded`, and initializes the others of `weights` from
// their WeightSpec. Such a weight's values depend on `seed` and its index in `weights`, but not on
// the device, the precision or the order of the calls.
WeightSource AddRandomWeights(PartialWeightSource loaded, std::vector<WeightSpec> weights,
                              uint64_t seed);

// Sets the weights of `model` for which `should_load` is true, or all of them.
void LoadWeights(const WeightSource& source, Model& model,
                 const std::function<bool(const WeightSpec&)>& should_load = nullptr);

// Initializes every weight that is not in `loaded_names`, as AddRandomWeights() does.
void InitializeWeights(Model& model, uint64_t seed, const std::set<std::string>& loaded_names = {});

}  // namespace baton
