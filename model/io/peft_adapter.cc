#include "model/io/peft_adapter.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <format>
#include <map>

#include "base/error.h"
#include "model/backbones/family.h"
#include "model/formats/readers.h"
#include "model/io/lazy_tensors.h"
#include "model/io/peft_modules.h"
#include "model/tuning/projections.h"

namespace baton {

bool PeftAdapter::IsInDirectory(const std::filesystem::path& directory) {
  return std::filesystem::exists(directory / kPeftConfigFile);
}

PeftAdapter::PeftAdapter(const std::filesystem::path& directory)
    : directory_(directory), config_(ReadPeftConfig(directory)) {
  const std::filesystem::path torch_save_path = directory / "adapter_model.bin";
  const bool is_torch_save = !std::filesystem::exists(directory / kPeftWeightsFileName) &&
                             std::filesystem::exists(torch_save_path);
  tensors_ = OpenStateDict(is_torch_save ? torch_save_path : directory / kPeftWeightsFileName);
  std::erase_if(tensors_, [](const auto& entry) { return IsRedundantTensor(entry.first); });
  if (std::filesystem::exists(directory / kMemoryWeightsFileName))
    tensors_.merge(OpenStateDict(directory / kMemoryWeightsFileName));
}

TuningOptions PeftAdapter::DetectTuning(const Architecture& backbone) const {
  const WeightNames& names = GetBackboneFamily(backbone.family).weight_names;
  const auto is_updated = [&](const std::string& module) {
    for (int64_t layer = 0; layer < backbone.layer_count; ++layer) {
      const std::string name =
          std::format("{}.{}.{}.lora_A.weight", names.layers_module, layer, module);
      if (FindTensorName(tensors_, name) != nullptr) return true;
    }
    return false;
  };
  TuningOptions tuning = config_.tuning;
  bool updates_all = true;
  for (const std::string_view projection : kProjectionNames) {
    const std::vector<std::string>& modules = names.modules.at(std::string(projection));
    for (const std::string& module : modules) {
      if (!is_updated(module)) {
        updates_all = false;
        continue;
      }
      // Baton's name is never a suffix of another module, as BERT's "output.dense" is.
      tuning.targets.emplace_back(modules.size() == 1 ? projection : module);
    }
  }
  if (tuning.targets.empty()) {
    throw UserError("{} has no LoRA tensor for a linear layer of a {} block; check its base model",
                    directory_, backbone.family);
  }
  if (updates_all) tuning.targets.clear();
  std::ranges::sort(tuning.targets);
  return tuning;
}

std::optional<int64_t> PeftAdapter::DetectClassCount(const Architecture& backbone) const {
  if (backbone.head_kind() != HeadKind::kClassifier) return std::nullopt;
  const WeightMapping mapping(backbone, "classifier.weight", ExternalLayout::kBackbone);
  const std::string* name = FindTensorName(tensors_, mapping.names().at(0));
  if (name == nullptr) return std::nullopt;
  const std::vector<int64_t>& shape = tensors_.at(*name).shape;
  if (shape.size() != 2 || shape[0] < 2 || shape[1] != backbone.hidden_size) {
    throw UserError("{}: {} has the shape {}, but a classifier has 2 or more rows of {}",
                    directory_, *name, shape, backbone.hidden_size);
  }
  return shape[0];
}

PartialWeightSource PeftAdapter::MakeSource(const ModelSpec& spec) const {
  using TensorReader = std::function<at::Tensor()>;
  LazyStateDict unused = tensors_;
  const auto take_tensor = [&](const std::string& name, at::IntArrayRef shape) -> TensorReader {
    const std::string* stored_name = FindTensorName(unused, name);
    if (stored_name == nullptr) {
      throw UserError("{} has no tensor {}; every layer must have the same target_modules",
                      directory_, name);
    }
    const auto entry = unused.extract(*stored_name);
    RequireFloatTensor(directory_, entry.key(), entry.mapped(), shape);
    return std::bind_front(ReadFloatTensor, entry.mapped());
  };

  // By weight name, the tensors to concatenate along dimension 0.
  std::map<std::string, std::vector<TensorReader>> parts;
  const int64_t rank = spec.tuning.rank;
  for (const LoraModule& module : ListLoraModules(spec)) {
    parts[module.down_name].push_back(
        take_tensor(module.name + ".lora_A.weight", {rank, module.in_features}));
    parts[module.up_name].emplace_back(
        [mapping = module.mapping,
         read_up = take_tensor(module.name + ".lora_B.weight", {module.out_features, rank})] {
          return mapping.OrderRowsFromExternal(read_up());
        });
  }
  for (const WeightSpec& weight : ListWeightSpecs(spec)) {
    if (weight.is_frozen || parts.contains(weight.name)) continue;
    const std::string name =
        IsClassifierWeight(weight.name)
            ? WeightMapping(spec.backbone, weight.name, ExternalLayout::kBackbone).names().at(0)
            : weight.name;
    if (FindTensorName(unused, name) != nullptr)
      parts[weight.name].push_back(take_tensor(name, weight.shape));
  }
  if (!unused.empty()) {
    throw UserError(
        "{} holds {}, which is not supported: target_modules may name only the linear layers of a "
        "{} block, and modules_to_save only an encoder's pooler and classifier",
        directory_, unused.begin()->first, spec.backbone.family);
  }

  PartialWeightSource source;
  for (const auto& [name, readers] : parts) source.names.insert(name);
  source.read_weight = [parts = std::move(parts)](const WeightSpec& weight) {
    std::vector<at::Tensor> tensors;
    for (const TensorReader& read_tensor : parts.at(weight.name)) tensors.push_back(read_tensor());
    return at::cat(tensors);
  };
  return source;
}

}  // namespace baton
