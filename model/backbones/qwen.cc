// Qwen: the decoder of llama_like.h, optionally with a sliding window in its upper layers. Qwen2
// and Qwen2.5 add a bias to the QKV projection. Qwen3 has QK-norm instead.
#include "model/backbones/family.h"
#include "model/backbones/hf_config.h"
#include "model/backbones/llama_like.h"

namespace baton {
namespace {

using hf_config::AddDefaults;
using hf_config::GetValue;
using nlohmann::json;

Architecture ReadQwenConfig(const json& config) {
  Architecture architecture =
      llama_like::ReadConfig(AddDefaults(config, {{"vocab_size", 151936},
                                                  {"intermediate_size", 22016},
                                                  {"num_key_value_heads", 32},
                                                  {"max_position_embeddings", 32768}}));
  const std::optional<int64_t> window =
      GetValue(config, "use_sliding_window", false) ? llama_like::ReadWindow(config) : std::nullopt;
  const auto first_sliding_layer = GetValue<int64_t>(config, "max_window_layers", 28);
  llama_like::ReadSlidingLayers(
      config, window, [&](int64_t layer) { return window && layer >= first_sliding_layer; },
      architecture);
  return architecture;
}

Architecture ReadQwen2Config(const json& config) {
  Architecture architecture = ReadQwenConfig(config);
  architecture.has_attention_bias = true;
  return architecture;
}

Architecture ReadQwen3Config(const json& config) {
  Architecture architecture = ReadQwenConfig(AddDefaults(config, {{"head_dim", 128}}));
  architecture.has_qk_norm = true;
  architecture.has_attention_bias = architecture.has_attention_output_bias =
      GetValue(config, "attention_bias", false);
  return architecture;
}

}  // namespace

BackboneFamily DescribeQwen2Family() {
  return {.name = "qwen2",
          .model_type = "qwen2",
          .supports_grouped_query_attention = true,
          .read_config = ReadQwen2Config,
          .make_size_config = llama_like::MakeSizeConfig,
          .weight_names = llama_like::MakeWeightNames()};
}

BackboneFamily DescribeQwen3Family() {
  return {.name = "qwen3",
          .model_type = "qwen3",
          .supports_grouped_query_attention = true,
          .read_config = ReadQwen3Config,
          .make_size_config = llama_like::MakeSizeConfigWithHeadDim,
          .weight_names = llama_like::MakeWeightNames()};
}

}  // namespace baton
