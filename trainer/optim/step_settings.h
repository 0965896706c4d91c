// The learning rate and update count of each weight in one optimizer step. They depend on the
// weight's role, which corresponds to a parameter group of torch.optim. Independent of LibTorch.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

namespace baton {

enum class WeightRole {
  kBackbone,        // With its LoRA or adapter weights, and its language-model head.
  kClassifierHead,  // It starts from random values, so train.freeze_backbone doesn't freeze it.
  kMemory,
};

inline WeightRole GetWeightRole(std::string_view weight_name) {
  if (weight_name.starts_with("memory.")) return WeightRole::kMemory;
  if (weight_name.starts_with("pooler.") || weight_name.starts_with("classifier."))
    return WeightRole::kClassifierHead;
  return WeightRole::kBackbone;
}

struct UpdateSettings {
  double learning_rate = 0;
  // For AdamW's bias correction: the weight's updates since its state was zero, including this one.
  int64_t update_count = 1;

  bool operator==(const UpdateSettings&) const = default;
};

struct StepSettings {
  std::optional<UpdateSettings> backbone;  // Empty if the backbone is frozen.
  UpdateSettings classifier_head, memory;

  static StepSettings MakeUniform(const UpdateSettings& settings) {
    return {settings, settings, settings};
  }

  // Returns an empty value for a frozen weight.
  std::optional<UpdateSettings> GetForWeight(std::string_view weight_name) const {
    switch (GetWeightRole(weight_name)) {
      case WeightRole::kBackbone:
        return backbone;
      case WeightRole::kClassifierHead:
        return classifier_head;
      case WeightRole::kMemory:
        return memory;
    }
    std::unreachable();
  }
};

}  // namespace baton
