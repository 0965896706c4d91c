#include "model/io/weight_mapping.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <regex>

#include "model/backbones/family.h"
#include "model/memories/armt.h"
#include "model/tuning/projections.h"
#include "model/weight_spec.h"

namespace baton {
namespace {

// Reorders dimension 0 from [outer_size, middle_size, rest] to [middle_size, outer_size, rest].
at::Tensor TransposeRowGroups(const at::Tensor& x, int64_t outer_size, int64_t middle_size) {
  return x.unflatten(0, {outer_size, middle_size, -1}).transpose(0, 1).flatten(0, 2);
}

}  // namespace

ExternalLayout GetCellLayout(std::string_view memory_kind) {
  if (memory_kind == "rmt") return ExternalLayout::kRmtCell;
  return memory_kind == "armt" ? ExternalLayout::kArmtCell : ExternalLayout::kBackbone;
}

WeightMapping::WeightMapping(const Architecture& architecture, std::string_view name,
                             ExternalLayout layout) {
  const bool is_armt = layout == ExternalLayout::kArmtCell || layout == ExternalLayout::kArmtModel;
  const std::string wrapper_prefix = layout == ExternalLayout::kArmtModel ? "" : "memory_cell.";
  if (name == kMemoryTokensName || name == Armt::kSinkName) {
    names_ = {wrapper_prefix + (name == kMemoryTokensName ? "memory" : "sink")};
    return;
  }
  // The groups of "memory.layers.3.gate.bias" are "memory.", ".3.", "gate" and ".bias". The first
  // two are optional.
  static const std::regex kNamePattern(
      R"((memory\.(?=layers))?(?:layers(\.\d+\.))?(\w+)(\.weight|\.bias))");
  const std::string text(name);
  std::smatch match;
  if (!std::regex_match(text, match, kNamePattern)) return;
  const bool is_memory_weight = match[1].matched;
  const bool is_layer_weight = match[2].matched;
  const std::string module_name = match[3];
  const std::string name_suffix = match[4];

  const WeightNames& family_names = GetBackboneFamily(architecture.family).weight_names;
  std::string layer_prefix = is_layer_weight ? family_names.layers_module + match.str(2) : "";
  if (layout != ExternalLayout::kBackbone) prefix_ = wrapper_prefix + "model.";
  if (!family_names.head_modules.contains(module_name)) {
    prefix_ += family_names.base_model_prefix;
  }
  if (is_memory_weight) {
    const std::map<std::string, std::string> armt_modules = {
        {"query", "W_mq"}, {"key", "W_mk"}, {"value", "W_mv"}, {"gate", "W_mb"}};
    if (is_armt) names_ = {layer_prefix + armt_modules.at(module_name) + name_suffix};
    return;
  }
  if (is_layer_weight && is_armt) layer_prefix += "layer.";
  for (const std::string& external_module : family_names.modules.at(module_name)) {
    names_.emplace_back(layer_prefix).append(external_module).append(name_suffix);
  }
  is_transposed_ = is_layer_weight && family_names.has_transposed_layer_weights;
  if (module_name == "qkv" && family_names.has_qkv_grouped_by_head) {
    grouped_head_count_ = architecture.head_count;
  }
  if (names_.size() > 1) split_sizes_ = GetProjectionShape(architecture, module_name).part_sizes;
}

std::vector<at::Tensor> WeightMapping::SplitToExternal(const at::Tensor& weight) const {
  if (names_.size() > 1) return weight.split_with_sizes(split_sizes_);
  if (is_transposed_) return {weight.t()};
  return {OrderRowsForExternal(weight)};
}

at::Tensor WeightMapping::JoinFromExternal(const std::vector<at::Tensor>& tensors) const {
  if (names_.size() > 1) return at::cat(tensors);
  if (is_transposed_) return tensors[0].t();
  return OrderRowsFromExternal(tensors[0]);
}

at::Tensor WeightMapping::OrderRowsForExternal(const at::Tensor& x) const {
  return grouped_head_count_ > 0 ? TransposeRowGroups(x, 3, grouped_head_count_) : x;
}

at::Tensor WeightMapping::OrderRowsFromExternal(const at::Tensor& x) const {
  return grouped_head_count_ > 0 ? TransposeRowGroups(x, grouped_head_count_, 3) : x;
}

std::string GetLayersModulePath(const Architecture& architecture) {
  const WeightNames& names = GetBackboneFamily(architecture.family).weight_names;
  return names.base_model_prefix + names.layers_module;
}

bool IsRedundantTensor(std::string_view external_name) {
  static const std::regex kRedundantPattern(
      R"(\.(attn|attention)\.(masked_)?bias$|\.rotary_emb\.inv_freq$|memory_cell\.layers\.)"
      R"(|(^|\.)cls\.(predictions|seq_relationship)\.|embeddings\.position_ids$)"
      R"(|(^|\.)(vision_tower|multi_modal_projector)\.)");
  return std::regex_search(external_name.begin(), external_name.end(), kRedundantPattern);
}

bool IsUnusedByFamily(const Architecture& architecture, std::string_view external_name) {
  const std::string dotted_name = std::string(".").append(external_name);
  return std::ranges::any_of(GetBackboneFamily(architecture.family).weight_names.unused_modules,
                             [&](const std::string& module_name) {
                               return dotted_name.contains("." + module_name + ".");
                             });
}

}  // namespace baton
