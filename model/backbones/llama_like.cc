#include "model/backbones/llama_like.h"

#include "base/error.h"
#include "model/backbones/hf_config.h"
#include "model/backbones/rope_config.h"

namespace baton::llama_like {

using hf_config::GetSize;
using hf_config::GetValue;
using hf_config::RequireValue;
using nlohmann::json;

Architecture ReadSizes(const json& config) {
  Architecture architecture{.layer_count = GetSize(config, "num_hidden_layers", 32),
                            .hidden_size = GetSize(config, "hidden_size", 4096),
                            .head_count = GetSize(config, "num_attention_heads", 32),
                            .intermediate_size = GetSize(config, "intermediate_size", 11008),
                            .vocab_size = GetSize(config, "vocab_size", 32000),
                            .max_position_count = GetSize(config, "max_position_embeddings", 2048),
                            .uses_rms_norm = true,
                            .norm_epsilon = GetValue(config, "rms_norm_eps", 1e-6),
                            .has_gated_mlp = true,
                            .has_tied_head = GetValue(config, "tie_word_embeddings", false)};
  hf_config::RequireMultiple(architecture.hidden_size, "width", architecture.head_count,
                             "number of heads");
  architecture.kv_head_count = GetSize(config, "num_key_value_heads", architecture.head_count);
  architecture.head_dim =
      GetSize(config, "head_dim", architecture.hidden_size / architecture.head_count);
  RequireValue(config, "partial_rotary_factor", {1.0});
  return architecture;
}

Architecture ReadConfig(const json& config) {
  RequireValue(config, "hidden_act", {"silu", "swish"});
  Architecture architecture = ReadSizes(config);
  const json rope = hf_config::GetRopeParameters(
      config, {{"rope_theta", GetValue(config, "rope_theta", 10000.0)}});
  RequireValue(rope, "partial_rotary_factor", {1.0});
  hf_config::SetRotarySpec(rope, architecture);
  return architecture;
}

void ReadSlidingLayers(const json& config, std::optional<int64_t> window,
                       const std::function<bool(int64_t layer)>& is_sliding_by_default,
                       Architecture& architecture) {
  const json layer_types = GetValue(config, "layer_types", json());
  if (!layer_types.is_null() && std::ssize(layer_types) != architecture.layer_count) {
    throw UserError("layer_types has {} entries, but num_hidden_layers is {}", layer_types.size(),
                    architecture.layer_count);
  }
  const auto is_sliding = [&](int64_t layer) {
    if (layer_types.is_null()) return is_sliding_by_default(layer);
    const json& type = layer_types.at(layer);
    if (type != "full_attention" && type != "sliding_attention") {
      throw UserError(
          "layer_types has {}, which is not supported; full_attention and sliding_attention are",
          type.dump());
    }
    return type == "sliding_attention";
  };
  for (int64_t layer = 0; layer < architecture.layer_count; ++layer) {
    if (is_sliding(layer)) architecture.sliding_layers.push_back(layer);
  }
  if (architecture.sliding_layers.empty()) return;
  if (!window) {
    throw UserError(
        "layer {} has sliding attention, but sliding_window is null or use_sliding_window is false",
        architecture.sliding_layers.front());
  }
  architecture.sliding_layer_spec = {*window, architecture.rotary_frequencies,
                                     architecture.rotary_scale};
}

std::optional<int64_t> ReadWindow(const json& config) {
  if (config.contains("sliding_window") && config["sliding_window"].is_null()) return std::nullopt;
  return GetSize(config, "sliding_window", 4096);
}

json MakeSizeConfig(const ResolvedBackboneShape& shape, int64_t /*max_row_count*/) {
  // A gated MLP of 8/3 * hidden_size has as many weights as an ungated one of 4 * hidden_size.
  const int64_t default_intermediate_size = (8 * shape.hidden_size / 3 + 31) / 32 * 32;
  json config =
      hf_config::MakeStandardSizeConfig(shape, default_intermediate_size, kMaxArchitectureSize);
  config["num_key_value_heads"] = shape.kv_head_count;
  return config;
}

json MakeSizeConfigWithHeadDim(const ResolvedBackboneShape& shape, int64_t max_row_count) {
  json config = MakeSizeConfig(shape, max_row_count);
  config["head_dim"] = shape.hidden_size / shape.head_count;
  return config;
}

WeightNames MakeWeightNames() {
  return {.base_model_prefix = "model.",
          .layers_module = "layers",
          .modules = {{"tokens", {"embed_tokens"}},
                      {"head", {"lm_head"}},
                      {"final_norm", {"norm"}},
                      {"attention_norm", {"input_layernorm"}},
                      {"qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
                      {"query_norm", {"self_attn.q_norm"}},
                      {"key_norm", {"self_attn.k_norm"}},
                      {"attention_out", {"self_attn.o_proj"}},
                      {"mlp_norm", {"post_attention_layernorm"}},
                      {"mlp_in", {"mlp.gate_proj", "mlp.up_proj"}},
                      {"mlp_out", {"mlp.down_proj"}}}};
}

}  // namespace baton::llama_like
