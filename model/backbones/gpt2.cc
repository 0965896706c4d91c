// GPT-2: a pre-norm decoder with learned position embeddings, LayerNorm and GELU.
#include "model/backbones/family.h"
#include "model/backbones/hf_config.h"

namespace baton {
namespace {

using hf_config::GetSize;
using hf_config::GetValue;
using hf_config::RequireValue;
using nlohmann::json;

Architecture ReadGpt2Config(const json& config) {
  RequireValue(config, "scale_attn_weights", {true});
  RequireValue(config, "scale_attn_by_inverse_layer_idx", {false});
  RequireValue(config, "add_cross_attention", {false});
  // In transformers, `alias` (the other families' key) takes precedence over `key`.
  const auto get_size = [&](const char* key, const char* alias, int64_t default_value) {
    return GetSize(config, config.contains(alias) ? alias : key, default_value);
  };
  Architecture architecture{
      .layer_count = get_size("n_layer", "num_hidden_layers", 12),
      .hidden_size = get_size("n_embd", "hidden_size", 768),
      .head_count = get_size("n_head", "num_attention_heads", 12),
      .vocab_size = GetSize(config, "vocab_size", 50257),
      .max_position_count = get_size("n_positions", "max_position_embeddings", 1024),
      .norm_epsilon = GetValue(config, "layer_norm_epsilon", 1e-5),
      .uses_exact_gelu = hf_config::IsExactGelu(config, "activation_function", "gelu_new"),
      .has_attention_bias = true,
      .has_attention_output_bias = true,
      .has_mlp_bias = true,
      .has_tied_head = GetValue(config, "tie_word_embeddings", true)};
  hf_config::SetMultiHeadSizes(architecture);
  architecture.intermediate_size = GetSize(config, "n_inner", 4 * architecture.hidden_size);
  return architecture;
}

json MakeGpt2SizeConfig(const ResolvedBackboneShape& shape, int64_t max_row_count) {
  return {{"n_layer", shape.layer_count},
          {"n_embd", shape.hidden_size},
          {"n_head", shape.head_count},
          {"n_inner", shape.intermediate_size.value_or(4 * shape.hidden_size)},
          {"n_positions", max_row_count}};
}

}  // namespace

BackboneFamily DescribeGpt2Family() {
  return {.name = "gpt2",
          .model_type = "gpt2",
          .default_eos_id = 50256,
          .read_config = ReadGpt2Config,
          .make_size_config = MakeGpt2SizeConfig,
          .weight_names = {.base_model_prefix = "transformer.",
                           .layers_module = "h",
                           .modules = {{"tokens", {"wte"}},
                                       {"positions", {"wpe"}},
                                       {"head", {"lm_head"}},
                                       {"final_norm", {"ln_f"}},
                                       {"attention_norm", {"ln_1"}},
                                       {"qkv", {"attn.c_attn"}},
                                       {"attention_out", {"attn.c_proj"}},
                                       {"mlp_norm", {"ln_2"}},
                                       {"mlp_in", {"mlp.c_fc"}},
                                       {"mlp_out", {"mlp.c_proj"}}},
                           .has_transposed_layer_weights = true}};
}

}  // namespace baton
