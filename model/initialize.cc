#include "model/initialize.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/logging.h"
#include "base/random.h"

namespace baton {
namespace {

class RandomWeightSource {
 public:
  RandomWeightSource(PartialWeightSource loaded, std::vector<WeightSpec> weights, uint64_t seed)
      : loaded_(std::move(loaded)), weights_(std::move(weights)), seed_(seed) {}

  at::Tensor operator()(const WeightSpec& weight) {
    if (loaded_.names.contains(weight.name)) return loaded_.read_weight(weight);
    switch (weight.init) {
      case WeightSpec::Init::kZeros:
        return at::zeros(weight.shape, at::kFloat);
      case WeightSpec::Init::kOnes:
        return at::ones(weight.shape, at::kFloat);
      case WeightSpec::Init::kNormal:
        return DrawNormal(weight, weight.stddev);
      case WeightSpec::Init::kLikeTokenEmbeddings:
        return DrawNormal(weight, weight.stddev * GetTokenStddev());
    }
    std::unreachable();
  }

 private:
  uint64_t FindWeightIndex(const std::string& name) const {
    const auto match = std::ranges::find(weights_, name, &WeightSpec::name);
    CHECK(match != weights_.end()) << "the model has no weight '" << name << "'";
    return match - weights_.begin();
  }

  at::Tensor DrawNormal(const WeightSpec& weight, double stddev) const {
    const at::Generator generator =
        at::detail::createCPUGenerator(DeriveSeed(seed_, FindWeightIndex(weight.name)));
    return at::empty(weight.shape, at::kFloat).normal_(0, stddev, generator);
  }

  float GetTokenStddev() {
    if (!token_stddev_) {
      at::Tensor tokens = (*this)(weights_[FindWeightIndex("tokens.weight")]);
      tokens = tokens.to(GetMasterType(tokens.scalar_type()));
      token_stddev_ = tokens.std().item<float>();
    }
    return *token_stddev_;
  }

  PartialWeightSource loaded_;
  std::vector<WeightSpec> weights_;
  uint64_t seed_;
  std::optional<float> token_stddev_;
};

}  // namespace

WeightSource AddRandomWeights(PartialWeightSource loaded, std::vector<WeightSpec> weights,
                              uint64_t seed) {
  return RandomWeightSource(std::move(loaded), std::move(weights), seed);
}

void LoadWeights(const WeightSource& source, Model& model,
                 const std::function<bool(const WeightSpec&)>& should_load) {
  ParameterStore& store = model.weights();
  for (const WeightSpec& weight : model.weight_specs()) {
    if (!should_load || should_load(weight))
      store.SetWeight(*store.FindParameter(weight.name), source(weight));
  }
}

void InitializeWeights(Model& model, uint64_t seed, const std::set<std::string>& loaded_names) {
  // It is called only for the token embeddings, which are never sharded.
  const auto read_loaded = [&](const WeightSpec& weight) {
    return model.weights().FindParameter(weight.name)->master.detach();
  };
  LoadWeights(AddRandomWeights({loaded_names, read_loaded}, model.weight_specs(), seed), model,
              [&](const WeightSpec& weight) { return !loaded_names.contains(weight.name); });
  model.weights().RefreshComputeCopies();  // The caller may have written master weights.
}

}  // namespace baton
