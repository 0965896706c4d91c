#include "model/io/pretrained_weights.h"

#include <ATen/ATen.h>

#include <map>
#include <utility>

#include "base/error.h"
#include "base/logging.h"
#include "model/io/lazy_tensors.h"

namespace baton {
namespace {

// The external tensors of one weight.
struct StoredWeight {
  WeightMapping mapping;
  std::vector<LazyTensor> parts;
};

at::Tensor ReadStoredWeight(const StoredWeight& weight) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(weight.parts.size());
  for (const LazyTensor& part : weight.parts) tensors.push_back(ReadFloatTensor(part));
  return weight.mapping.JoinFromExternal(tensors);
}

}  // namespace

PretrainedWeights::PretrainedWeights(const std::filesystem::path& path)
    : path_(path), tensors_(OpenStateDict(path)) {
  std::erase_if(tensors_, [](const auto& entry) { return IsRedundantTensor(entry.first); });
  if (!tensors_.contains("memory")) {
    if (const std::optional<MemoryOptions> memory = DetectMemoryOptions())
      layout_ = GetCellLayout(memory->kind);
    return;
  }
  layout_ = ExternalLayout::kArmtModel;
  armt_config_ = ReadArmtConfig(std::filesystem::is_directory(path) ? path : path.parent_path());
  if (!armt_config_) {
    throw UserError(
        "{} has the tensor names of the authors' ARMTForCausalLM, but its directory has no "
        "config.json with the model_type armt or armt_sw",
        path_);
  }
}

const std::string* PretrainedWeights::FindStoredName(const std::string& name) const {
  if (const std::string* stored_name = FindTensorName(tensors_, name)) return stored_name;
  // The original BERT checkpoints use TensorFlow's names.
  const std::string module_name = name.substr(0, name.rfind('.'));
  if (name.ends_with("LayerNorm.weight")) return FindStoredName(module_name + ".gamma");
  if (name.ends_with("LayerNorm.bias")) return FindStoredName(module_name + ".beta");
  // Since version 5, transformers names GPT-NeoX's head as it does other families'.
  return name == "embed_out.weight" ? FindStoredName("lm_head.weight") : nullptr;
}

std::optional<MemoryOptions> PretrainedWeights::DetectMemoryOptions() const {
  if (armt_config_) return armt_config_->memory;
  const auto get_row_count = [&](const std::string* name) {
    const std::vector<int64_t>& shape = tensors_.at(*name).shape;
    if (shape.size() != 2 || shape[0] == 0) throw UserError("{}: {} is not a matrix", path_, *name);
    return shape[0];
  };
  const std::string* memory_name = FindStoredName("memory_cell.memory");
  if (memory_name == nullptr) return std::nullopt;
  const std::string* query_name = FindStoredName("W_mq.weight");
  if (query_name == nullptr)
    return MemoryOptions{.kind = "rmt", .token_count = get_row_count(memory_name)};
  return MemoryOptions{.kind = "armt",
                       .token_count = get_row_count(memory_name),
                       .key_dim = get_row_count(query_name)};
}

WeightMapping PretrainedWeights::MapWeight(const Architecture& backbone,
                                           const std::string& name) const {
  WeightMapping mapping(backbone, name, layout_);
  if (layout_ != ExternalLayout::kArmtModel || !name.starts_with("layers.")) return mapping;
  // InnerLoopARMTForCausalLM does not wrap a block that has no memory.
  WeightMapping unwrapped(backbone, name, ExternalLayout::kBackbone);
  return FindStoredName(unwrapped.names()[0]) != nullptr ? unwrapped : mapping;
}

std::vector<std::string> PretrainedWeights::FindStoredParts(const WeightSpec& weight,
                                                            const WeightMapping& mapping) const {
  const std::vector<at::Tensor> expected =
      mapping.SplitToExternal(at::empty(weight.shape, at::kMeta));
  std::vector<std::string> stored_names;
  for (size_t i = 0; i < mapping.names().size(); ++i) {
    const std::string* stored_name = FindStoredName(mapping.names()[i]);
    if (stored_name == nullptr) {
      throw UserError("{} has no tensor {}, which config.json implies; {}", path_,
                      mapping.names()[i],
                      weight.name == "head.weight"
                          ? "if the head is the embedding matrix, set tie_word_embeddings to true"
                          : "check that both files belong to one model");
    }
    RequireFloatTensor(path_, *stored_name, tensors_.at(*stored_name), expected[i].sizes());
    stored_names.push_back(*stored_name);
  }
  return stored_names;
}

PartialWeightSource PretrainedWeights::MakeSource(const ModelSpec& spec) const {
  const Architecture& backbone = spec.backbone;
  const std::optional<MemoryOptions> stored_memory = DetectMemoryOptions();
  if (stored_memory && stored_memory->kind != spec.memory.kind) {
    throw UserError(
        "{} holds {} memory, but model.memory.kind is {}; `baton import` reads it as it is", path_,
        stored_memory->kind, spec.memory.kind);
  }
  if (armt_config_) RequireSupportedBackbone(*armt_config_, backbone);
  std::set<std::string> used_names;
  const auto find_weight = [&](const std::string& name, const std::vector<int64_t>& shape) {
    StoredWeight weight{MapWeight(backbone, name)};
    for (const std::string& stored_name : FindStoredParts({name, shape}, weight.mapping)) {
      used_names.insert(stored_name);
      weight.parts.push_back(tensors_.at(stored_name));
    }
    return weight;
  };

  const auto is_stored = [&](const std::string& name) {
    return FindStoredName(MapWeight(backbone, name).names()[0]) != nullptr;
  };
  const bool has_classifier =
      backbone.head_kind() == HeadKind::kClassifier && is_stored("classifier.weight");
  if (has_classifier && !stored_memory && !backbone.has_numbered_classes) {
    throw UserError(
        "{} holds a classifier, but config.json's architectures is not [\"{}\"]; set that with "
        "id2label, or save the encoder without its head, with AutoModel",
        path_, GetClassifierClassName(backbone));
  }
  // Tied weights may be stored under either name, or under both.
  const bool has_tied_head = backbone.has_tied_head && is_stored("head.weight");
  const std::string tokens_source =
      has_tied_head && !is_stored("tokens.weight") ? "head.weight" : "tokens.weight";

  std::map<std::string, StoredWeight> stored_weights;
  std::set<std::string> loaded_names;
  for (const WeightSpec& weight : ListWeightSpecs(spec)) {
    if (weight.name.starts_with("tuning.") ||
        (weight.name.starts_with("memory.") && !stored_memory))
      continue;
    // A BertModel checkpoint has no classifier, and may have no pooler either.
    if (IsClassifierWeight(weight.name) && !stored_memory && !has_classifier &&
        !is_stored(weight.name))
      continue;
    const bool is_tokens = weight.name == "tokens.weight";
    stored_weights.emplace(weight.name,
                           find_weight(is_tokens ? tokens_source : weight.name, weight.shape));
    loaded_names.insert(weight.name);
    if (is_tokens && has_tied_head && tokens_source != "head.weight" &&
        !ReadStoredWeight(find_weight("head.weight", weight.shape))
             .equal(ReadStoredWeight(stored_weights.at(weight.name)))) {
      throw UserError(
          "{}: the head differs from the embeddings that config.json ties it to; set "
          "tie_word_embeddings to false",
          path_);
    }
  }
  for (const auto& [name, tensor] : tensors_) {
    if (used_names.contains(name) || IsUnusedByFamily(backbone, name)) continue;
    throw UserError(
        "{} holds {}, which is no part of a {} backbone or its memory; save the model without it",
        path_, name, backbone.family);
  }
  VLOG(1) << "found " << loaded_names.size() << " weights in " << path_;
  return {loaded_names, [weights = std::move(stored_weights)](const WeightSpec& weight) {
            return ReadStoredWeight(weights.at(weight.name));
          }};
}

}  // namespace baton
