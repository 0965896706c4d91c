#include "model/architecture.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/json/fields.h"
#include "base/json/nesting_depth.h"
#include "base/json/parse.h"
#include "base/strings.h"

namespace baton {

// clang-format off
template <>
constexpr auto kJsonFields<LayerSpec> = std::tuple(
    JsonField("window", &LayerSpec::window),
    JsonField("rotary_frequencies", &LayerSpec::rotary_frequencies),
    JsonField("rotary_scale", &LayerSpec::rotary_scale));

template <>
constexpr auto kJsonFields<Architecture> = std::tuple(
    JsonField("family", &Architecture::family),
    JsonField("layers", &Architecture::layer_count),
    JsonField("width", &Architecture::hidden_size),
    JsonField("heads", &Architecture::head_count),
    JsonField("key_heads", &Architecture::kv_head_count),
    JsonField("head_width", &Architecture::head_dim),
    JsonField("mlp_width", &Architecture::intermediate_size),
    JsonField("vocabulary", &Architecture::vocab_size),
    JsonField("positions", &Architecture::max_position_count),
    JsonField("rms_norm", &Architecture::uses_rms_norm),
    JsonField("norm_epsilon", &Architecture::norm_epsilon),
    JsonField("norm_weight_offset", &Architecture::norm_weight_offset),
    JsonField("qk_norm", &Architecture::has_qk_norm),
    JsonField("sandwich_norms", &Architecture::has_sandwich_norms),
    JsonField("gated_mlp", &Architecture::has_gated_mlp),
    JsonField("gelu_gate", &Architecture::uses_gelu_gate),
    JsonField("exact_gelu", &Architecture::uses_exact_gelu),
    JsonField("parallel_residual", &Architecture::has_parallel_residual),
    JsonField("attention_bias", &Architecture::has_attention_bias),
    JsonField("attention_output_bias", &Architecture::has_attention_output_bias),
    JsonField("mlp_bias", &Architecture::has_mlp_bias),
    JsonField("tied_head", &Architecture::has_tied_head),
    JsonField("embedding_scale", &Architecture::embedding_scale),
    JsonField("attention_scale", &Architecture::attention_scale),
    JsonField("position_offset", &Architecture::position_offset),
    JsonField("rotary_frequencies", &Architecture::rotary_frequencies),
    JsonField("rotary_scale", &Architecture::rotary_scale),
    JsonField("sliding_layer_spec", &Architecture::sliding_layer_spec),
    JsonField("sliding_layers", &Architecture::sliding_layers),
    JsonField("eos", &Architecture::eos_id),
    JsonField("eos_ids", &Architecture::eos_ids),
    JsonField("bos", &Architecture::bos_id),
    JsonField("legacy_tokenizer", &Architecture::has_legacy_tokenizer),
    JsonField("config_json", &Architecture::config_json),
    JsonField("encoder", &Architecture::is_encoder),
    JsonField("token_types", &Architecture::token_type_count),
    JsonField("cls", &Architecture::cls_id),
    JsonField("sep", &Architecture::sep_id),
    JsonField("classes", &Architecture::class_names),
    JsonField("numbered_classes", &Architecture::has_numbered_classes),
    JsonField("separates_empty_memory", &Architecture::separates_empty_memory),
    JsonField("pooler_input_dropout", &Architecture::has_pooler_input_dropout));
// clang-format on

namespace {

using nlohmann::json;

// Baton 0.5.0 and earlier wrote no version.
constexpr int64_t kVersion = 3;

// Adds the keys that an unversioned architecture lacks, with the values that its release implied.
void MigrateUnversioned(json& stored) {
  const auto insert_missing = [&](const json& defaults) {
    for (const auto& entry : defaults.items()) stored.emplace(entry.key(), entry.value());
  };
  // Releases without encoder support wrote none of these keys.
  if (!stored.contains("encoder")) {
    insert_missing({{"encoder", false},
                    {"token_types", 0},
                    {"cls", -1},
                    {"sep", -1},
                    {"classes", json::array()}});
  }
  insert_missing({{"eos_ids", json::array()},
                  {"bos", -1},
                  {"legacy_tokenizer", true},
                  {"numbered_classes", false},
                  {"separates_empty_memory", true}});
}

// Adds the keys of version 3, with the values that disable what they describe.
void MigrateVersion2(json& stored) {
  stored.update({{"norm_weight_offset", 0},
                 {"qk_norm", false},
                 {"sandwich_norms", false},
                 {"gelu_gate", false},
                 {"attention_output_bias", stored.at("attention_bias")},
                 {"embedding_scale", 1},
                 {"attention_scale", 0},
                 {"position_offset", 0},
                 {"rotary_scale", 1},
                 {"sliding_layer_spec", LayerSpec()},
                 {"sliding_layers", json::array()},
                 {"pooler_input_dropout", false}});
}

void ValidateSlidingLayers(const Architecture& architecture) {
  const std::vector<int64_t>& layers = architecture.sliding_layers;
  const LayerSpec& spec = architecture.sliding_layer_spec;
  if (layers.empty()) return;
  if (std::ranges::adjacent_find(layers, std::greater_equal()) != layers.end() ||
      layers.front() < 0 || layers.back() >= architecture.layer_count) {
    throw UserError(
        "the architecture's sliding_layers = {} must be strictly ascending indices from 0 to {}",
        layers, architecture.layer_count - 1);
  }
  if (spec.window < 1 || spec.window > kMaxArchitectureSize) {
    throw UserError("the architecture's sliding_layer_spec.window = {} must be from 1 to {}",
                    spec.window, kMaxArchitectureSize);
  }
  if (spec.rotary_frequencies.size() != architecture.rotary_frequencies.size()) {
    throw UserError(
        "the architecture's sliding_layer_spec has {} rotary_frequencies, but its other layers "
        "have {}",
        spec.rotary_frequencies.size(), architecture.rotary_frequencies.size());
  }
  if (architecture.attention_mask() != AttentionMask::kCausal) {
    throw UserError("the architecture's sliding_layers = {} require encoder = false", layers);
  }
}

}  // namespace

LayerSpec Architecture::GetLayerSpec(int64_t layer) const {
  if (std::ranges::binary_search(sliding_layers, layer)) return sliding_layer_spec;
  return {.rotary_frequencies = rotary_frequencies, .rotary_scale = rotary_scale};
}

void ValidateArchitecture(const Architecture& architecture) {
  const bool has_token_types = architecture.segment_framing() == SegmentFraming::kClsSep;
  const auto [min_size, max_size] = std::minmax(
      {architecture.layer_count, architecture.hidden_size, architecture.head_count,
       architecture.kv_head_count, architecture.head_dim, architecture.intermediate_size,
       architecture.vocab_size, architecture.max_position_count,
       has_token_types ? architecture.token_type_count : 1});
  if (min_size < 1 || max_size > kMaxArchitectureSize ||
      architecture.layer_count > kMaxArchitectureLayerCount) {
    throw UserError("the architecture has impossible sizes: the limits are 1 and {}, and {} layers",
                    kMaxArchitectureSize, kMaxArchitectureLayerCount);
  }
  if (architecture.head_count % architecture.kv_head_count != 0 ||
      2 * std::ssize(architecture.rotary_frequencies) > architecture.head_dim ||
      std::max({architecture.cls_id, architecture.sep_id, architecture.bos_id}) >=
          architecture.vocab_size) {
    throw UserError(
        "the architecture has impossible sizes: its heads, rotary frequencies or token ids do not "
        "fit");
  }
  if (architecture.position_offset < 0 || architecture.position_offset > kMaxArchitectureSize) {
    throw UserError("the architecture's position_offset = {} must be from 0 to {}",
                    architecture.position_offset, kMaxArchitectureSize);
  }
  if (architecture.attention_scale < 0) {
    throw UserError("the architecture's attention_scale = {} must not be negative",
                    FormatValue(architecture.attention_scale));
  }
  const int64_t rotary_dim = 2 * std::ssize(architecture.rotary_frequencies);
  if (architecture.has_qk_norm && rotary_dim != architecture.head_dim) {
    throw UserError(
        "the architecture's qk_norm requires RoPE on the whole head, but it rotates {} columns of "
        "head_width = {}",
        rotary_dim, architecture.head_dim);
  }
  if (architecture.has_sandwich_norms && architecture.norm_placement() != NormPlacement::kPreNorm) {
    throw UserError("the architecture's sandwich_norms = true requires encoder = false");
  }
  ValidateSlidingLayers(architecture);
}

std::string SerializeArchitecture(const Architecture& architecture) {
  json stored = architecture;
  stored["version"] = kVersion;
  return stored.dump();
}

Architecture ParseArchitecture(std::string_view text) {
  CheckJsonNestingDepth(text, "the architecture");
  auto stored = ParseSaturatedJson<json>(text);
  const bool is_unversioned = !stored.contains("version");
  if (is_unversioned) MigrateUnversioned(stored);
  if (is_unversioned || stored["version"] == 2) {
    MigrateVersion2(stored);
  } else if (stored["version"] != kVersion) {
    throw UserError(
        "the architecture has version {}, and this Baton reads version {}; use a newer one",
        stored["version"].dump(), kVersion);
  }
  auto architecture = stored.get<Architecture>();
  CheckJsonNestingDepth(architecture.config_json, "the architecture");
  ValidateArchitecture(architecture);
  return architecture;
}

}  // namespace baton
