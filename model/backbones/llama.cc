// Llama: the decoder of llama_like.h, optionally with biases.
#include "model/backbones/family.h"
#include "model/backbones/hf_config.h"
#include "model/backbones/llama_like.h"

namespace baton {
namespace {

Architecture ReadLlamaConfig(const nlohmann::json& config) {
  Architecture architecture = llama_like::ReadConfig(config);
  architecture.has_attention_bias = architecture.has_attention_output_bias =
      hf_config::GetValue(config, "attention_bias", false);
  architecture.has_mlp_bias = hf_config::GetValue(config, "mlp_bias", false);
  return architecture;
}

}  // namespace

BackboneFamily DescribeLlamaFamily() {
  return {.name = "llama",
          .model_type = "llama",
          .default_eos_id = 2,
          .supports_grouped_query_attention = true,
          .read_config = ReadLlamaConfig,
          .make_size_config = llama_like::MakeSizeConfig,
          .weight_names = llama_like::MakeWeightNames()};
}

}  // namespace baton
