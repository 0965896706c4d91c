// GPT-NeoX (and Pythia): a pre-norm decoder with partial RoPE and a parallel residual.
#include "model/backbones/family.h"
#include "model/backbones/hf_config.h"
#include "model/backbones/rope_config.h"

namespace baton {
namespace {

using hf_config::GetSize;
using hf_config::GetValue;
using nlohmann::json;

Architecture ReadGptNeoxConfig(const json& config) {
  Architecture architecture{
      .layer_count = GetSize(config, "num_hidden_layers", 44),
      .hidden_size = GetSize(config, "hidden_size", 6144),
      .head_count = GetSize(config, "num_attention_heads", 64),
      .intermediate_size = GetSize(config, "intermediate_size", 24576),
      .vocab_size = GetSize(config, "vocab_size", 50432),
      .max_position_count = GetSize(config, "max_position_embeddings", 2048),
      .norm_epsilon = GetValue(config, "layer_norm_eps", 1e-5),
      .uses_exact_gelu = hf_config::IsExactGelu(config, "hidden_act", "gelu"),
      .has_parallel_residual = GetValue(config, "use_parallel_residual", true),
      .has_attention_bias = GetValue(config, "attention_bias", true),
      .has_attention_output_bias = GetValue(config, "attention_bias", true),
      .has_mlp_bias = true,
      .has_tied_head = GetValue(config, "tie_word_embeddings", false)};
  hf_config::SetMultiHeadSizes(architecture);
  hf_config::RequireValue(config, "head_dim", {architecture.head_dim});
  // transformers ignores a top-level rope_theta and partial_rotary_factor in this family.
  const json defaults = {{"partial_rotary_factor", GetValue(config, "rotary_pct", 0.25)},
                         {"rope_theta", GetValue(config, "rotary_emb_base", 10000.0)}};
  hf_config::SetRotarySpec(hf_config::GetRopeParameters(config, defaults), architecture);
  return architecture;
}

json MakeGptNeoxSizeConfig(const ResolvedBackboneShape& shape, int64_t /*max_row_count*/) {
  return hf_config::MakeStandardSizeConfig(shape, 4 * shape.hidden_size, kMaxArchitectureSize);
}

}  // namespace

BackboneFamily DescribeGptNeoxFamily() {
  return {.name = "neox",
          .model_type = "gpt_neox",
          .default_eos_id = 2,
          .read_config = ReadGptNeoxConfig,
          .make_size_config = MakeGptNeoxSizeConfig,
          .weight_names = {.base_model_prefix = "gpt_neox.",
                           .layers_module = "layers",
                           .modules = {{"tokens", {"embed_in"}},
                                       {"head", {"embed_out"}},
                                       {"final_norm", {"final_layer_norm"}},
                                       {"attention_norm", {"input_layernorm"}},
                                       {"qkv", {"attention.query_key_value"}},
                                       {"attention_out", {"attention.dense"}},
                                       {"mlp_norm", {"post_attention_layernorm"}},
                                       {"mlp_in", {"mlp.dense_h_to_4h"}},
                                       {"mlp_out", {"mlp.dense_4h_to_h"}}},
                           .has_qkv_grouped_by_head = true}};
}

}  // namespace baton
