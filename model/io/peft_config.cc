#include "model/io/peft_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "model/backbones/family.h"
#include "model/backbones/hf_config.h"
#include "model/formats/json_file.h"
#include "model/formats/readers.h"

namespace baton {
namespace {

using nlohmann::json;

// The keys that ReadPeftConfig() interprets, that the tensors make redundant, or that affect only
// training. Any other one, also of a later peft, must be disabled.
constexpr auto kKnownPeftKeys = std::to_array<std::string_view>({"auto_mapping",
                                                                 "base_model_name_or_path",
                                                                 "bias",
                                                                 "ensure_weight_tying",
                                                                 "eva_config",
                                                                 "exclude_modules",
                                                                 "fan_in_fan_out",
                                                                 "inference_mode",
                                                                 "init_lora_weights",
                                                                 "layers_pattern",
                                                                 "lora_alpha",
                                                                 "lora_dropout",
                                                                 "megatron_core",
                                                                 "modules_to_save",
                                                                 "peft_type",
                                                                 "peft_version",
                                                                 "qalora_group_size",
                                                                 "r",
                                                                 "revision",
                                                                 "runtime_config",
                                                                 "target_modules",
                                                                 "task_type",
                                                                 "use_rslora"});

void RejectLoraVariants(const json& config) {
  hf_config::RequireValue(config, "peft_type", {"LORA"});
  hf_config::RequireValue(config, "task_type", {"CAUSAL_LM", "SEQ_CLS", "FEATURE_EXTRACTION"});
  hf_config::RequireValue(config, "bias", {"none"});
  // The other initializations, such as PiSSA, also change the base model's weights.
  hf_config::RequireValue(config, "init_lora_weights",
                          {true, false, "gaussian", "eva", "orthogonal"});
  for (const auto& [key, value] : config.items()) {
    if (std::ranges::contains(kKnownPeftKeys, key) || value.empty() || value == false) continue;
    throw UserError(
        "{} = {} is not supported, only plain LoRA with one rank in every layer; merge the adapter "
        "with peft's merge_and_unload(), and name the result in model.pretrained",
        key == "use_dora" ? "DoRA: use_dora" : key, value.dump());
  }
}

}  // namespace

PeftConfig ReadPeftConfig(const std::filesystem::path& directory) {
  using hf_config::GetValue;
  PeftConfig peft;
  VisitJsonFile(directory / kPeftConfigFile, kMaxConfigBytes, [&](const json& config) {
    RejectLoraVariants(config);
    peft = {.base_name = GetValue<std::string>(config, "base_model_name_or_path", ""),
            .base_revision = GetValue<std::string>(config, "revision", ""),
            .tuning = {.kind = TuningKind::kLora,
                       .rank = hf_config::GetSize(config, "r", 8),
                       .alpha = GetValue(config, "lora_alpha", 8.0)}};
    if (peft.base_revision == "main") peft.base_revision.clear();
    // rsLoRA scales by alpha / sqrt(rank).
    if (GetValue(config, "use_rslora", false)) peft.tuning.alpha *= std::sqrt(peft.tuning.rank);
  });
  return peft;
}

std::string FormatPeftConfig(const Architecture& backbone, const TuningOptions& tuning,
                             const std::string& base_name,
                             const std::vector<std::string>& target_modules,
                             const std::vector<std::string>& saved_modules) {
  // Some readers of this file accept only an integer.
  const json alpha = tuning.alpha == std::round(tuning.alpha) ? json(std::llround(tuning.alpha))
                                                              : json(tuning.alpha);
  const json config = {
      {"peft_type", "LORA"},
      {"task_type", backbone.head_kind() == HeadKind::kClassifier ? "SEQ_CLS" : "CAUSAL_LM"},
      {"base_model_name_or_path", base_name},
      {"r", tuning.rank},
      {"lora_alpha", alpha},
      {"lora_dropout", 0.0},
      {"bias", "none"},
      {"fan_in_fan_out",
       GetBackboneFamily(backbone.family).weight_names.has_transposed_layer_weights},
      {"inference_mode", true},
      {"target_modules", target_modules},
      {"modules_to_save", saved_modules.empty() ? json() : json(saved_modules)}};
  return config.dump(2) + "\n";
}

}  // namespace baton
