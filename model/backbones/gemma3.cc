// Gemma 3's text model: the decoder of llama_like.h with QK-norm, a norm after each sublayer,
// GeGLU, scaled embeddings, and sliding layers that have their own RoPE.
#include <cmath>

#include "base/error.h"
#include "model/backbones/family.h"
#include "model/backbones/hf_config.h"
#include "model/backbones/llama_like.h"
#include "model/backbones/rope_config.h"

namespace baton {
namespace {

using hf_config::AddDefaults;
using hf_config::GetSize;
using hf_config::GetValue;
using hf_config::RequireValue;
using nlohmann::json;

// Returns the RoPE parameters of `layer_type`. The keys of `overrides` take precedence over those
// of rope_parameters, and those over `default_theta`.
json GetLayerRopeParameters(const json& config, const char* layer_type, const json& overrides,
                            double default_theta) {
  const json by_layer_type = GetValue(config, "rope_parameters", json::object());
  for (const auto& entry : by_layer_type.items()) {
    if (entry.key() == "full_attention" || entry.key() == "sliding_attention") continue;
    throw UserError(
        "rope_parameters has the key {}, but only full_attention and sliding_attention are "
        "supported",
        entry.key());
  }
  json rope = GetValue(by_layer_type, layer_type, json({{"rope_type", "default"}}));
  rope.update(overrides);
  RequireValue(rope, "partial_rotary_factor", {1.0});
  rope.erase("truncate");  // transformers ignores it in the parameters of one layer type.
  return AddDefaults(rope, {{"rope_theta", default_theta}});
}

void ReadLayerSpecs(const json& config, Architecture& architecture) {
  hf_config::SetRotarySpec(GetLayerRopeParameters(config, "full_attention",
                                                  GetValue(config, "rope_scaling", json::object()),
                                                  GetValue(config, "rope_theta", 1e6)),
                           architecture);
  const int64_t period = GetSize(config, "sliding_window_pattern", 6);
  llama_like::ReadSlidingLayers(
      config, llama_like::ReadWindow(config),
      [&](int64_t layer) { return (layer + 1) % period != 0; }, architecture);
  if (architecture.sliding_layers.empty()) return;
  LayerSpec spec = hf_config::ComputeRotarySpec(
      GetLayerRopeParameters(config, "sliding_attention", json::object(),
                             GetValue(config, "rope_local_base_freq", 1e4)),
      architecture);
  spec.window = architecture.sliding_layer_spec.window;
  architecture.sliding_layer_spec = spec;
}

Architecture ReadGemma3Config(const json& config) {
  RequireValue(config, "hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"});
  RequireValue(config, "use_bidirectional_attention", {false});
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    RequireValue(config, key, std::vector<json>(1, nullptr));
  }
  Architecture architecture =
      llama_like::ReadSizes(AddDefaults(config, {{"num_hidden_layers", 26},
                                                 {"hidden_size", 2304},
                                                 {"num_attention_heads", 8},
                                                 {"num_key_value_heads", 4},
                                                 {"head_dim", 256},
                                                 {"intermediate_size", 9216},
                                                 {"vocab_size", 262208},
                                                 {"max_position_embeddings", 131072},
                                                 {"tie_word_embeddings", true}}));
  architecture.norm_weight_offset = 1;
  architecture.has_qk_norm = architecture.has_sandwich_norms = architecture.uses_gelu_gate = true;
  architecture.has_attention_bias = architecture.has_attention_output_bias =
      GetValue(config, "attention_bias", false);
  architecture.embedding_scale = std::sqrt(architecture.hidden_size);
  architecture.attention_scale = 1 / std::sqrt(GetSize(config, "query_pre_attn_scalar", 256));
  ReadLayerSpecs(config, architecture);
  return architecture;
}

// The multimodal model's own keys determine its head and its EOS ids.
json ExtractGemma3TextConfig(const json& config) {
  json text_config = GetValue(config, "text_config", json::object());
  RequireValue(text_config, "model_type", {"gemma3_text"});
  text_config.update({{"model_type", "gemma3_text"},
                      {"architectures", json::array({"Gemma3ForCausalLM"})},
                      {"tie_word_embeddings", GetValue(config, "tie_word_embeddings", true)}});
  if (const json eos_ids = GetValue(config, "eos_token_id", json()); !eos_ids.is_null()) {
    text_config["eos_token_id"] = eos_ids;
  }
  return text_config;
}

json MakeGemma3SizeConfig(const ResolvedBackboneShape& shape, int64_t max_row_count) {
  json config = llama_like::MakeSizeConfigWithHeadDim(shape, max_row_count);
  config["query_pre_attn_scalar"] = config.at("head_dim");
  return config;
}

}  // namespace

BackboneFamily DescribeGemma3Family() {
  WeightNames weight_names = llama_like::MakeWeightNames();
  weight_names.modules["attention_output_norm"] = {"post_attention_layernorm"};
  weight_names.modules["mlp_norm"] = {"pre_feedforward_layernorm"};
  weight_names.modules["mlp_output_norm"] = {"post_feedforward_layernorm"};
  return {.name = "gemma3",
          .model_type = "gemma3_text",
          .default_eos_id = 1,
          .supports_grouped_query_attention = true,
          .read_config = ReadGemma3Config,
          .make_size_config = MakeGemma3SizeConfig,
          .weight_names = weight_names,
          .multimodal_model_type = "gemma3",
          .extract_text_config = ExtractGemma3TextConfig};
}

}  // namespace baton
