// Models and optimizer steps for the tests of train.memory_lr and train.freeze_backbone.
#pragma once

#include <algorithm>
#include <format>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/models.h"
#include "trainer/optim/step_settings.h"

namespace baton::test {

// A memory whose weights Muon updates in one batch with the blocks' attention_out matrices.
inline std::unique_ptr<Memory> MakeBlockMatrixMemory(const MemoryOptions& /*options*/,
                                                     const Architecture& backbone) {
  MemorySpec spec{.weights = {{"memory.bias", {backbone.hidden_size}}}};
  for (const int64_t layer : {0, 2}) {
    spec.weights.push_back({.name = std::format("memory.layers.{}.weight", layer),
                            .shape = {backbone.hidden_size, backbone.hidden_size},
                            .is_block_matrix = true,
                            .layer = layer});
  }
  return std::make_unique<Memory>(spec);
}

// MakeSmallModel(), with one more variant: "llama_matrices" has the memory above.
inline std::unique_ptr<Model> MakeOptimizerTestModel(const std::string& variant, at::Device device,
                                                     at::ScalarType type) {
  std::unique_ptr<Model> source = MakeSmallModel(variant, device, type);
  if (variant != "llama_matrices") return source;
  ModelSpec spec = source->spec();
  spec.memory.kind = "matrices";
  if (!std::ranges::contains(ListMemoryKinds(), spec.memory.kind))
    RegisterMemory(spec.memory.kind, MakeBlockMatrixMemory);
  auto model = std::make_unique<Model>(spec, device, type, /*is_trainable=*/true);
  for (const Parameter& weight : model->weights().parameters()) {
    const Parameter* original = source->weights().FindParameter(weight.name);
    model->weights().SetWeight(
        weight, original != nullptr ? original->master : at::full(weight.master.sizes(), 0.1));
  }
  return model;
}

inline constexpr double kBackboneLearningRate = 0.01;
inline constexpr double kHeadLearningRate = 0.02;
inline constexpr double kMemoryLearningRate = 0.05;

// The backbone is frozen in the first two steps, and again in the fourth, when it has a state.
inline std::vector<StepSettings> ListStagedSteps() {
  std::vector<StepSettings> steps;
  for (int64_t backbone_count = 0; const bool is_frozen : {true, true, false, true, false}) {
    const int64_t update_count = std::ssize(steps) + 1;
    steps.push_back({.classifier_head = {kHeadLearningRate, update_count},
                     .memory = {kMemoryLearningRate, update_count}});
    if (!is_frozen) steps.back().backbone = {kBackboneLearningRate, ++backbone_count};
  }
  return steps;
}

}  // namespace baton::test
