#include "model/tuning/projections.h"

#include <algorithm>
#include <format>
#include <functional>

#include "base/error.h"
#include "base/logging.h"
#include "base/strings.h"
#include "model/backbones/family.h"

namespace baton {
namespace {

// Returns the names of the transformers modules that Baton's `module_name` concatenates.
const std::vector<std::string>& GetExternalModules(const Architecture& architecture,
                                                   std::string_view module_name) {
  return GetBackboneFamily(architecture.family).weight_names.modules.at(std::string(module_name));
}

// peft's rule: `target` is the module's name, or a suffix of it that follows a dot.
bool MatchesModule(const std::string& target, const std::string& external_module) {
  return target == kAllLoraTargets || ("." + external_module).ends_with("." + target);
}

void ValidateTargets(const Architecture& architecture, const std::vector<std::string>& targets) {
  std::vector<std::string> external_modules;
  for (const std::string_view module_name : kProjectionNames) {
    external_modules.append_range(GetExternalModules(architecture, module_name));
  }
  for (const std::string& target : targets) {
    if (std::ranges::contains(kProjectionNames, target) ||
        std::ranges::any_of(external_modules, std::bind_front(MatchesModule, target))) {
      continue;
    }
    throw UserError(
        "model.tuning.targets has \"{}\", which is no linear layer of a {} block; use {}, the "
        "transformers names {} or their suffixes, or the fused layers {}",
        target, architecture.family, kAllLoraTargets, JoinStrings(external_modules, ", "),
        JoinStrings(kProjectionNames, ", "));
  }
}

}  // namespace

int64_t ProjectionShape::CountOutputFeatures() const {
  return std::ranges::fold_left(part_sizes, int64_t{0}, std::plus());
}

ProjectionShape GetProjectionShape(const Architecture& architecture, std::string_view module_name) {
  const int64_t hidden_size = architecture.hidden_size;
  const int64_t query_size = architecture.head_count * architecture.head_dim;
  const int64_t key_size = architecture.kv_head_count * architecture.head_dim;
  if (module_name == "qkv") return {hidden_size, {query_size, key_size, key_size}};
  if (module_name == "attention_out") return {query_size, {hidden_size}};
  if (module_name == "mlp_out") return {architecture.intermediate_size, {hidden_size}};
  CHECK_EQ(module_name, "mlp_in") << "unknown projection";
  return {hidden_size,
          std::vector(architecture.has_gated_mlp ? 2 : 1, architecture.intermediate_size)};
}

LoraLayout ResolveLoraLayout(const Architecture& architecture, const TuningOptions& tuning,
                             int64_t layer, std::string_view module_name) {
  if (tuning.kind != TuningKind::kLora) return {};
  std::vector<std::string> targets = tuning.targets;
  if (targets.empty()) targets = {kAllLoraTargets};
  ValidateTargets(architecture, targets);

  const ProjectionShape shape = GetProjectionShape(architecture, module_name);
  const std::vector<std::string>& modules = GetExternalModules(architecture, module_name);
  LoraLayout layout;
  std::vector<std::string> selected_parts;
  for (int64_t begin = 0, i = 0; i < std::ssize(modules); begin += shape.part_sizes[i++]) {
    const auto matches = [&](const std::string& target) {
      return MatchesModule(target, modules[i]);
    };
    if (std::ranges::none_of(targets, matches)) continue;
    layout.output_ranges.push_back({begin, shape.part_sizes[i]});
    selected_parts.push_back(modules[i].substr(modules[i].rfind('.') + 1));
  }
  const bool is_fused_target = std::ranges::contains(targets, module_name);
  if (!is_fused_target && selected_parts.empty()) return {};

  // The names identify the layout, so no checkpoint fits a model with other targets.
  std::string prefix = std::format("tuning.layers.{}.lora.", layer);
  if (modules.size() > 1 && !selected_parts.empty()) {
    if (is_fused_target) {
      throw UserError("model.tuning.targets selects both {} and its part {}; remove one of them",
                      module_name, selected_parts.front());
    }
    prefix += JoinStrings(selected_parts, "+") + ".";
  } else {
    layout.output_ranges = {{0, shape.CountOutputFeatures()}};
    if (module_name != "qkv") prefix += std::format("{}.", module_name);
  }
  layout.down_name = prefix + "down";
  layout.up_name = prefix + "up";
  return layout;
}

}  // namespace baton
