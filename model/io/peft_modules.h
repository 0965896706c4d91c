// The correspondence between Baton's LoRA weights and those of the peft library.
#pragma once

#include <string>
#include <vector>

#include "model/io/weight_mapping.h"
#include "model/model.h"

namespace baton {

inline constexpr const char* kPeftWeightsFileName = "adapter_model.safetensors";
// Beside an adapter that Baton exported: the memory's weights, under Baton's names.
inline constexpr const char* kMemoryWeightsFileName = "baton_memory.safetensors";

// A transformers module with a LoRA update. Its lora_A is the `rank` rows of the weight `down_name`
// from `down_row`, and its lora_B is the `out_features` rows of `up_name` from `up_row`. The parts
// of a fused target, such as qkv on Llama, all have the same lora_A.
struct LoraModule {
  std::string name;  // As in WeightMapping::names(), without ".weight".
  std::string down_name, up_name;
  int64_t down_row = 0, up_row = 0;
  int64_t in_features = 0, out_features = 0;
  WeightMapping mapping;  // Of the projection. Its row order is also that of lora_B.
};

// Returns the modules that spec.tuning updates. Those of one weight are in the order of its rows.
std::vector<LoraModule> ListLoraModules(const ModelSpec& spec);

}  // namespace baton
