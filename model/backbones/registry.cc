// The list of backbone families, and the functions of architecture.h that dispatch on it.
#include <algorithm>

#include "base/error.h"
#include "model/architecture.h"
#include "model/backbones/family.h"
#include "model/backbones/hf_config.h"
#include "model/formats/json_file.h"

namespace baton {
namespace {

using hf_config::GetValue;
using nlohmann::json;

const std::vector<BackboneFamily>& ListFamilies() {
  static const std::vector<BackboneFamily> kFamilies = {
      DescribeGpt2Family(),    DescribeLlamaFamily(), DescribeMistralFamily(),
      DescribeQwen2Family(),   DescribeQwen3Family(), DescribeGemma3Family(),
      DescribeGptNeoxFamily(), DescribeBertFamily(),  DescribeRobertaFamily()};
  return kFamilies;
}

const BackboneFamily& FindFamilyByModelType(std::string_view model_type) {
  std::string supported_types;
  for (const BackboneFamily& family : ListFamilies()) {
    if (model_type == family.model_type) return family;
    if (family.multimodal_model_type != nullptr && model_type == family.multimodal_model_type)
      return family;
    supported_types.append(supported_types.empty() ? "" : ", ").append(family.model_type);
  }
  throw UserError("model_type \"{}\" is not supported; these are: {}", model_type, supported_types);
}

// Throws a UserError that ends in `remedy` if config[key] is neither absent nor empty.
void RejectConfigKey(const json& config, const char* key, std::string_view remedy) {
  if (!GetValue(config, key, json()).empty()) {
    throw UserError("{} is not supported; {}", key, remedy);
  }
}

// Appends the ids of eos_token_id that `eos_ids` lacks.
void AppendEosIds(const json& config, std::vector<int64_t>& eos_ids) {
  // nlohmann::json iterates over a scalar as one element, and over null as none.
  for (const json& element : GetValue(config, "eos_token_id", json())) {
    const auto id = element.get<int64_t>();
    if (!std::ranges::contains(eos_ids, id)) eos_ids.push_back(id);
  }
}

// Converts the content of a config.json of any family.
Architecture ConvertConfig(const json& config) {
  const auto model_type = GetValue<std::string>(config, "model_type", "");
  const BackboneFamily& family = FindFamilyByModelType(model_type);
  RejectConfigKey(config, "quantization_config", "use the model's unquantized weights");
  RejectConfigKey(config, "per_layer_config", "use a model whose layers have one configuration");
  for (const char* key : {"configuration_files", "transformers_weights"}) {
    RejectConfigKey(config, key, "load the model in transformers and save it with save_pretrained");
  }
  if (model_type != family.model_type) return ConvertConfig(family.extract_text_config(config));
  Architecture architecture = family.read_config(config);
  architecture.family = family.name;

  // GetValue() doesn't apply: transformers reads a null is_causal as false.
  const bool is_causal = architecture.attention_mask() == AttentionMask::kCausal;
  if (const json value = config.value("is_causal", json(is_causal)); value != is_causal) {
    throw UserError(
        "is_causal = {} is not supported for {}; remove the key if the model was trained with {} "
        "attention",
        value.dump(), model_type, is_causal ? "causal" : "bidirectional");
  }
  if (architecture.layer_count > kMaxArchitectureLayerCount) {
    throw UserError("it has more layers than the limit of {}", kMaxArchitectureLayerCount);
  }
  hf_config::RequireMultiple(architecture.head_count, "number of heads", architecture.kv_head_count,
                             "number of key heads");
  AppendEosIds(config, architecture.eos_ids);
  if (!architecture.eos_ids.empty()) architecture.eos_id = architecture.eos_ids.front();
  architecture.config_json = config.dump();
  return architecture;
}

// Returns `config`, or the backbone's config within that of the authors' ARMT.
json GetBackboneConfig(const json& config) {
  if (!hf_config::IsArmtConfig(config)) return config;
  if (GetValue(config, "base_model_config", json()).is_object()) return config["base_model_config"];
  throw UserError(
      "base_model_config does not describe this ARMT's backbone; `baton import` reads the model "
      "with the backbone that it names, and `baton train --from` starts from the result");
}

}  // namespace

std::vector<std::string> ListBackboneFamilyNames() {
  std::vector<std::string> names;
  for (const BackboneFamily& family : ListFamilies()) names.emplace_back(family.name);
  return names;
}

const BackboneFamily& GetBackboneFamily(std::string_view name) {
  const auto family = std::ranges::find(ListFamilies(), name, &BackboneFamily::name);
  if (family == ListFamilies().end()) throw UserError("unknown backbone family \"{}\"", name);
  return *family;
}

Architecture MakeArchitecture(std::string_view family, const BackboneShape& shape,
                              int64_t max_row_count) {
  const BackboneFamily& description = GetBackboneFamily(family);
  ResolvedBackboneShape resolved{.intermediate_size = shape.intermediate_size};
  resolved.layer_count = shape.layer_count.value_or(4);
  resolved.hidden_size = shape.hidden_size.value_or(128);
  resolved.head_count = shape.head_count.value_or(4);
  resolved.kv_head_count = shape.kv_head_count.value_or(resolved.head_count);
  if (!description.supports_grouped_query_attention &&
      resolved.kv_head_count != resolved.head_count) {
    throw UserError("{} has no grouped keys; for model.key_heads, set model.arch to llama", family);
  }
  json config = description.make_size_config(resolved, max_row_count);
  config["model_type"] = std::string(description.model_type);
  config["vocab_size"] = shape.vocab_size.value();
  config["tie_word_embeddings"] = true;
  return ConvertConfig(config);
}

Architecture ReadArchitecture(const std::filesystem::path& config_path) {
  Architecture architecture;
  VisitJsonFile(config_path, kMaxConfigBytes, [&](const json& config) {
    architecture = ConvertConfig(GetBackboneConfig(config));
  });
  VisitOptionalJsonFile(config_path.parent_path() / "generation_config.json", kMaxConfigBytes,
                        [&](const json& config) { AppendEosIds(config, architecture.eos_ids); });
  return architecture;
}

bool MatchesConfigJson(const Architecture& architecture) try {
  const Architecture parsed = ConvertConfig(json::parse(architecture.config_json));
  return parsed.layer_count == architecture.layer_count &&
         parsed.head_count == architecture.head_count &&
         parsed.rotary_frequencies == architecture.rotary_frequencies;
} catch (const UserError&) {
  return false;
}

int64_t GetDefaultEosId(const Architecture& architecture) {
  return GetBackboneFamily(architecture.family).default_eos_id;
}

std::string GetClassifierClassName(const Architecture& architecture) {
  return std::string(GetBackboneFamily(architecture.family).classifier_class_name);
}

}  // namespace baton
