#include "trainer/setup/weight_transfer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <format>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "model/memories/registry.h"
#include "model/tuning/tuning_weights.h"
#include "trainer/setup/weight_names.h"

namespace baton {
namespace {

using WeightShapes = std::map<std::string, std::vector<int64_t>>;

constexpr const char* kPositionsName = "positions.weight";
constexpr const char* kTuningPrefix = "tuning.";

std::map<std::string, WeightSpec> IndexWeightsByName(const ModelSpec& spec) {
  std::map<std::string, WeightSpec> weights;
  for (const WeightSpec& weight : ListWeightSpecs(spec)) weights[weight.name] = weight;
  return weights;
}

bool IsTokenEmbedding(const WeightSpec& weight) {
  return weight.init == WeightSpec::Init::kLikeTokenEmbeddings;
}

// Returns the weights of `memory` that were trained to work together: those of each layer, and
// under the key -1 those of no layer. Token embeddings are in no group.
std::map<int64_t, WeightShapes> GroupMemoryWeights(const MemorySpec& memory) {
  std::map<int64_t, WeightShapes> groups;
  for (const WeightSpec& weight : memory.weights) {
    if (!IsTokenEmbedding(weight))
      groups[FindLayerIndex(weight.name).value_or(-1)][weight.name] = weight.shape;
  }
  return groups;
}

WeightShapes GetTuningShapes(const std::map<std::string, WeightSpec>& weights) {
  WeightShapes shapes;
  for (const auto& [name, weight] : weights) {
    if (name.starts_with(kTuningPrefix)) shapes[name] = weight.shape;
  }
  return shapes;
}

}  // namespace

WeightTransfer::WeightTransfer(const ModelSetup& stored, const ModelSetup& branch)
    : stored_spec_(stored.spec()),
      spec_(branch.spec()),
      stored_weights_(IndexWeightsByName(stored_spec_)),
      weights_(IndexWeightsByName(spec_)),
      seed_(branch.config.seed),
      is_fp64_(branch.config.precision == Precision::kFp64) {
  PlanBackbone(branch.config.model.pretrained.empty());
  PlanTuning();
  PlanMemories();
}

void WeightTransfer::PlanBackbone(bool is_from_scratch) {
  const Architecture& stored_backbone = stored_spec_.backbone;
  const Architecture& backbone = spec_.backbone;
  // A pretrained backbone has learned all its positions on text. One from scratch has learned each
  // for the role that it had in a segment.
  const bool moves_positions =
      is_from_scratch && (backbone.max_position_count != stored_backbone.max_position_count ||
                          !HaveSameMemoryPositions(stored_spec_, spec_));
  for (const std::string& name : std::views::keys(weights_)) {
    if (name.starts_with("memory.") || name.starts_with(kTuningPrefix)) continue;
    if (name == kPositionsName && moves_positions) {
      KeepRows(name, AlignPositions(stored_spec_, spec_));
    } else if (name.starts_with("classifier.") &&
               backbone.class_names != stored_backbone.class_names) {
      KeepRows(name, AlignClasses(stored_backbone.class_names, backbone.class_names));
    } else {
      copied_names_.insert(name);
    }
  }
}

void WeightTransfer::PlanTuning() {
  const TuningOptions& stored_tuning = stored_spec_.tuning;
  // The names and shapes identify the kind, the rank and the targets.
  const WeightShapes shapes = GetTuningShapes(weights_);
  if (shapes == GetTuningShapes(stored_weights_) &&
      (stored_tuning.kind != TuningKind::kLora || stored_tuning.alpha == spec_.tuning.alpha)) {
    copied_names_.insert_range(std::views::keys(shapes));
  } else if (stored_tuning.kind == TuningKind::kAdapter) {
    throw UserError(
        "the checkpoint's adapter can't be merged into the backbone, so a branch would lose what "
        "it has learned; keep model.tuning.kind=adapter and model.tuning.rank={}",
        stored_tuning.rank);
  } else {
    merges_lora_ = stored_tuning.kind == TuningKind::kLora;
  }
}

void WeightTransfer::PlanMemories() {
  const auto stored_memories = GetMemorySpecsByKind(stored_spec_.memory, stored_spec_.backbone);
  for (const auto& [kind, memory] : GetMemorySpecsByKind(spec_.memory, spec_.backbone)) {
    if (!stored_memories.contains(kind)) continue;
    const MemorySpec& stored_memory = stored_memories.at(kind);
    auto stored_groups = GroupMemoryWeights(stored_memory);
    for (const auto& [layer, shapes] : GroupMemoryWeights(memory)) {
      if (shapes == stored_groups[layer] &&
          (layer >= 0 || memory.hooked_layers == stored_memory.hooked_layers))
        copied_names_.insert_range(std::views::keys(shapes));
    }
    for (const WeightSpec& weight : memory.weights) {
      const auto stored = std::ranges::find(stored_memory.weights, weight.name, &WeightSpec::name);
      if (IsTokenEmbedding(weight) && stored != stored_memory.weights.end() &&
          std::ranges::equal(weight.shape | std::views::drop(1),
                             stored->shape | std::views::drop(1)))
        KeepRows(weight.name, {{.count = std::min(weight.shape[0], stored->shape[0])}});
    }
  }
}

void WeightTransfer::KeepRows(const std::string& name, RowRanges ranges) {
  std::erase_if(ranges, [](const RowRange& range) { return range.count == 0; });
  const auto is_in_place = [](const RowRange& range) { return range.begin == range.stored_begin; };
  const std::vector<int64_t>& shape = weights_.at(name).shape;
  if (shape == stored_weights_.at(name).shape && CountRows(ranges) == shape[0] &&
      std::ranges::all_of(ranges, is_in_place)) {
    copied_names_.insert(name);
  } else if (!ranges.empty()) {
    kept_rows_[name] = std::move(ranges);
  }
}

bool WeightTransfer::is_identity() const {
  return copied_names_.size() == weights_.size() && weights_.size() == stored_weights_.size();
}

WeightSource WeightTransfer::MakeSource(const WeightSource& stored_source) const {
  const auto read_stored = [this, stored_source](const std::string& name) {
    return stored_source(stored_weights_.at(name));
  };
  const at::ScalarType master_type = is_fp64_ ? at::kDouble : at::kFloat;
  const auto read_copied = [this, read_stored, master_type](const WeightSpec& weight) {
    at::Tensor values = read_stored(weight.name);
    if (!merges_lora_) return values;
    return MergeLoraUpdate(stored_spec_.backbone, stored_spec_.tuning, weight.name,
                           values.to(master_type), read_stored);
  };
  const WeightSource source =
      AddRandomWeights({copied_names_, read_copied}, ListWeightSpecs(spec_), seed_);
  return [this, source, read_stored, master_type](const WeightSpec& weight) {
    if (!kept_rows_.contains(weight.name)) return source(weight);
    at::Tensor values = source(weight).to(master_type);
    const at::Tensor stored_values = read_stored(weight.name);
    for (const auto& [stored_begin, begin, count] : kept_rows_.at(weight.name))
      values.narrow(0, begin, count).copy_(stored_values.narrow(0, stored_begin, count));
    return values;
  };
}

std::vector<std::string> WeightTransfer::Describe() const {
  if (is_identity()) return {};
  std::vector<std::string> lines = {std::format("kept {} of the checkpoint's {} tensors",
                                                copied_names_.size(), stored_weights_.size())};
  if (merges_lora_) lines.emplace_back("merged the checkpoint's LoRA update into the backbone");
  for (const auto& [name, ranges] : kept_rows_) {
    const int64_t kept_count = CountRows(ranges);
    lines.push_back(std::format("{}: kept {} of its {} rows, and initialized {}", name, kept_count,
                                stored_weights_.at(name).shape[0],
                                weights_.at(name).shape[0] - kept_count));
  }
  std::vector<std::string> initialized_names, dropped_names;
  for (const std::string& name : std::views::keys(weights_)) {
    if (!IsKept(name)) initialized_names.push_back(name);
  }
  for (const std::string& name : std::views::keys(stored_weights_)) {
    if (!IsKept(name) && !(merges_lora_ && name.starts_with(kTuningPrefix)))
      dropped_names.push_back(name);
  }
  if (!initialized_names.empty())
    lines.push_back("initialized " + FormatWeightNames(initialized_names));
  if (!dropped_names.empty()) lines.push_back("dropped " + FormatWeightNames(dropped_names));
  return lines;
}

}  // namespace baton
