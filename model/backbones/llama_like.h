// What Llama shares with Mistral, Qwen and Gemma: a pre-norm decoder with RoPE, RMSNorm, a gated
// MLP and grouped-query attention.
#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>

#include "model/backbones/family.h"

namespace baton::llama_like {

// Reads the sizes, the norm's epsilon and tie_word_embeddings. An absent key has Llama's default,
// so a family first applies hf_config::AddDefaults() for those of its defaults that differ.
Architecture ReadSizes(const nlohmann::json& config);

// ReadSizes(), with SwiGLU and one set of RoPE parameters for all layers.
Architecture ReadConfig(const nlohmann::json& config);

// Sets sliding_layers from layer_types or, if that is absent or null, from `is_sliding_by_default`.
// They get a window of `window` rows, and the RoPE of the other layers.
void ReadSlidingLayers(const nlohmann::json& config, std::optional<int64_t> window,
                       const std::function<bool(int64_t layer)>& is_sliding_by_default,
                       Architecture& architecture);

// Returns sliding_window, which is 4096 if the key is absent and empty if it is null.
std::optional<int64_t> ReadWindow(const nlohmann::json& config);

// A BackboneFamily::make_size_config.
nlohmann::json MakeSizeConfig(const ResolvedBackboneShape& shape, int64_t max_row_count);
// The same for a family whose default head_dim is a constant instead of hidden_size / head_count.
nlohmann::json MakeSizeConfigWithHeadDim(const ResolvedBackboneShape& shape, int64_t max_row_count);

// Includes the names of the QK-norm weights.
WeightNames MakeWeightNames();

}  // namespace baton::llama_like
