// Mistral: the decoder of llama_like.h, optionally with a sliding window.
#include "model/backbones/family.h"
#include "model/backbones/hf_config.h"
#include "model/backbones/llama_like.h"

namespace baton {
namespace {

// AutoModel loads a config with layer_types as Ministral, which differs only in using that key.
Architecture ReadMistralConfig(const nlohmann::json& config) {
  Architecture architecture =
      llama_like::ReadConfig(hf_config::AddDefaults(config, {{"intermediate_size", 14336},
                                                             {"num_key_value_heads", 8},
                                                             {"max_position_embeddings", 131072}}));
  const std::optional<int64_t> window = llama_like::ReadWindow(config);
  llama_like::ReadSlidingLayers(
      config, window, [&](int64_t /*layer*/) { return window.has_value(); }, architecture);
  return architecture;
}

}  // namespace

BackboneFamily DescribeMistralFamily() {
  return {.name = "mistral",
          .model_type = "mistral",
          .default_eos_id = 2,
          .supports_grouped_query_attention = true,
          .read_config = ReadMistralConfig,
          .make_size_config = llama_like::MakeSizeConfig,
          .weight_names = llama_like::MakeWeightNames()};
}

}  // namespace baton
