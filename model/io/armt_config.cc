#include "model/io/armt_config.h"

#include <algorithm>
#include <format>

#include "base/error.h"
#include "model/backbones/hf_config.h"
#include "model/formats/json_file.h"
#include "model/io/weight_mapping.h"
#include "model/model.h"

namespace baton {
namespace {

using hf_config::GetSize;
using hf_config::GetValue;
using nlohmann::json;

// The authors' code uses the truth value of a flag, and their scripts also write 0 and 1.
bool ParseFlag(const json& value, std::string_view key) {
  if (value == true || value == 1) return true;
  if (value == false || value == 0) return false;
  throw UserError("{} has {}; expected true or false", key, value.dump());
}

bool GetFlag(const json& config, const char* key, bool default_value) {
  return ParseFlag(GetValue(config, key, json(default_value)), key);
}

void RejectUnsupportedSettings(const json& config) {
  hf_config::RequireValue(config, "segment_alignment", {"left"});
  for (const char* key : {"n_heads", "reading_depth_multiplier", "writing_depth_multiplier"})
    hf_config::RequireValue(config, key, {1});
  for (const char* key : {"gating", "act_on", "attend_to_previous_input", "wrap_pos"})
    hf_config::RequireValue(config, key, {false, 0});
}

void ReadMemoryLayers(const json& config, ArmtConfig& armt) {
  if (GetValue(config, "wrap_layers", json()).is_null()) return;
  const auto flags = config["wrap_layers"].get<std::vector<json>>();
  armt.layer_count = std::ssize(flags);
  std::vector<int64_t> layers;
  for (int64_t layer = 0; layer < armt.layer_count; ++layer) {
    if (ParseFlag(flags[layer], "wrap_layers")) layers.push_back(layer);
  }
  if (layers.empty()) throw UserError("wrap_layers selects no layer, so the model has no memory");
  if (layers.size() < flags.size()) armt.memory.layer_indices = layers;
}

std::string GetBackboneName(const json& config) {
  const json backbone = GetValue(config, "base_model_config", json());
  if (backbone.is_string()) return backbone;
  return GetValue(config, "base_model_name", GetValue<std::string>(backbone, "_name_or_path", ""));
}

ArmtConfig ConvertConfig(const json& config) {
  RejectUnsupportedSettings(config);
  // InnerLoopARMTForCausalLM has the window as a setting, under either name.
  const bool has_inner_loop_window =
      GetFlag(config, "sliding_window_enabled", GetFlag(config, "sliding_window", false));
  ArmtConfig armt{
      .memory = {.kind = "armt",
                 .token_count = GetSize(config, "num_mem_tokens", 16),
                 .key_dim = GetSize(config, "d_mem", 512),
                 .normalizes_features = true,
                 .has_window = config["model_type"] == "armt_sw" || has_inner_loop_window,
                 .values = {{"correction", GetFlag(config, "correction", true)},
                            {"denominator", GetFlag(config, "use_denom", true)}}},
      .segment_length = GetSize(config, "segment_size", 512),
      .has_backbone_config = GetValue(config, "base_model_config", json()).is_object(),
      .backbone_name = GetBackboneName(config)};
  if (GetFlag(config, "use_sink", false)) armt.memory.sink_count = kDefaultSinkCount;
  ReadMemoryLayers(config, armt);
  if (has_inner_loop_window) {
    armt.warnings.emplace_back("some versions of that class shift the window's positions");
  }
  // Only that class writes n_heads.
  if (config.contains("n_heads") && armt.memory.layer_indices) {
    armt.warnings.emplace_back(
        "that class lets the layers outside wrap_layers attend across segments");
  }
  return armt;
}

}  // namespace

std::optional<ArmtConfig> ReadArmtConfig(const std::filesystem::path& directory) {
  const std::filesystem::path path = directory / "config.json";
  std::optional<ArmtConfig> armt;
  VisitOptionalJsonFile(path, kMaxConfigBytes, [&](const json& config) {
    if (!hf_config::IsArmtConfig(config)) return;
    armt = ConvertConfig(config);
    armt->path = path;
  });
  return armt;
}

bool GetArmtFlag(const MemoryOptions& memory, const std::string& name) {
  if (memory.values.contains(name)) return memory.GetValue<bool>(name);
  return std::get<bool>(
      std::ranges::find(ListMemoryKeys("armt"), name, &MemoryKey::name)->default_value);
}

std::string GetArmtClassName(const MemoryOptions& memory) {
  return memory.has_window ? "ARMTSlidingWindowForCausalLM" : "ARMTForCausalLM";
}

std::string FormatArmtConfig(const ModelSpec& spec, const json& backbone_config) {
  const MemoryOptions& memory = spec.memory;
  std::vector<bool> layer_flags(spec.backbone.layer_count);
  for (const int64_t layer : memory.ResolveLayers(spec.backbone.layer_count))
    layer_flags[layer] = true;
  json config = {
      {"model_type", memory.has_window ? "armt_sw" : "armt"},
      {"architectures", json::array({GetArmtClassName(memory)})},
      {"base_model_config", backbone_config},
      {"dtype", backbone_config.at("dtype")},
      {"model_dtype", backbone_config.at("dtype")},
      {"layers_attr", GetLayersModulePath(spec.backbone)},
      {"segment_size", spec.segment_length},
      {"segment_alignment", "left"},
      {"num_mem_tokens", memory.token_count},
      {"d_mem", memory.key_dim},
      {"correction", GetArmtFlag(memory, "correction")},
      {"use_denom", GetArmtFlag(memory, "denominator")},
      {"wrap_layers", std::ranges::contains(layer_flags, false) ? json(layer_flags) : json()}};
  // ARMTConfig rejects the key, whatever its value.
  if (memory.has_window) config["use_sink"] = GetMemorySpec(spec).token_counts.prefix > 0;
  return config.dump(2) + "\n";
}

// The authors' code passes all segments to the backbone as one sequence. Each layer then restarts
// the rotary positions, except on Gemma, and the window's mask replaces that of a sliding layer.
std::string DescribeUnsupportedArmtBackbone(const ModelSpec& spec) {
  const Architecture& backbone = spec.backbone;
  const MemoryOptions& memory = spec.memory;
  if (backbone.rotary_frequencies.empty()) {
    return std::format(
        "the backbone {} is not supported: the authors' class does not restart learned positions "
        "in each segment, and Baton does",
        backbone.family);
  }
  const bool has_sink = memory.sink_count.value_or(0) != 0;
  const int64_t key_count = 2 * spec.segment_length + memory.token_count + (has_sink ? 1 : 0);
  const bool has_short_window =
      !backbone.sliding_layers.empty() && backbone.sliding_layer_spec.window < key_count;
  if (!memory.has_window || (backbone.family != "gemma3" && !has_short_window)) return "";
  return std::format(
      "ARMT's window is not supported on this {} backbone: the authors' class ignores its "
      "sliding_window, and on gemma3 does not restart the positions in each segment",
      backbone.family);
}

void RequireSupportedBackbone(const ArmtConfig& config, const Architecture& backbone) {
  const std::string path = config.path.string();
  if (config.layer_count.value_or(backbone.layer_count) != backbone.layer_count) {
    throw UserError("{}: wrap_layers has {} entries, but the backbone has {} layers", path,
                    *config.layer_count, backbone.layer_count);
  }
  const std::string cause =
      DescribeUnsupportedArmtBackbone({backbone, config.memory, config.segment_length});
  if (!cause.empty()) throw UserError("{}: {}", path, cause);
}

}  // namespace baton
