// Reads the settings of rotary position embeddings (RoPE) from a Hugging Face config.json.
#pragma once

#include <nlohmann/json.hpp>

#include "model/architecture.h"

namespace baton::hf_config {

// Returns the RoPE parameters of a family that has one set for all layers: rope_scaling if it is
// not empty and otherwise rope_parameters, because transformers does not merge the two. `defaults`
// supplies absent keys from the family's legacy keys, and must have rope_theta.
nlohmann::json GetRopeParameters(const nlohmann::json& config, const nlohmann::json& defaults);

// Returns the spec, without a window, of a layer with the RoPE parameters `rope`. It applies
// linear, llama3 or YaRN scaling, and reads head_dim and max_position_count of `architecture`.
LayerSpec ComputeRotarySpec(const nlohmann::json& rope, const Architecture& architecture);

// Gives the layers without a window the result of ComputeRotarySpec().
void SetRotarySpec(const nlohmann::json& rope, Architecture& architecture);

}  // namespace baton::hf_config
