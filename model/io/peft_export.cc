#include "model/io/peft_export.h"

#include <ATen/ATen.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/files.h"
#include "model/backbones/family.h"
#include "model/formats/json_file.h"
#include "model/formats/readers.h"
#include "model/io/exported_weights.h"
#include "model/io/peft_config.h"
#include "model/io/peft_modules.h"

namespace baton {
namespace {

// The path of the transformers model within a PeftModel.
constexpr const char* kPeftModelPrefix = "base_model.model.";

// Returns what precedes LoraModule::name in the class that transformers loads for `base_directory`.
std::string GetTextModelPrefix(const Architecture& backbone,
                               const std::filesystem::path& base_directory) {
  const BackboneFamily& family = GetBackboneFamily(backbone.family);
  std::string prefix = family.weight_names.base_model_prefix;
  VisitJsonFile(base_directory / "config.json", kMaxConfigBytes, [&](const nlohmann::json& config) {
    if (config.at("model_type") != std::string(family.model_type)) prefix += "language_model.";
  });
  return prefix;
}

}  // namespace

void WritePeftAdapter(const ModelSpec& spec, const ExportSource& source,
                      const std::string& base_name, const std::filesystem::path& base_directory,
                      const std::filesystem::path& directory) {
  const std::vector<WeightSpec> weights = ListWeightSpecs(spec);
  const std::vector<LoraModule> modules = ListLoraModules(spec);
  const std::string text_model_prefix = GetTextModelPrefix(spec.backbone, base_directory);
  std::set<std::string> saved_modules;
  const auto convert_adapter = [&](const WeightSource& read_weight, const TensorSink& sink) {
    for (const LoraModule& module : modules) {
      const std::string name = kPeftModelPrefix + text_model_prefix + module.name;
      const at::Tensor down = ReadNamedWeight(weights, read_weight, module.down_name);
      const at::Tensor up = ReadNamedWeight(weights, read_weight, module.up_name);
      sink(name + ".lora_A.weight", down.narrow(0, module.down_row, spec.tuning.rank));
      sink(name + ".lora_B.weight",
           module.mapping.OrderRowsForExternal(up.narrow(0, module.up_row, module.out_features)));
    }
    for (const WeightSpec& weight : weights) {
      if (!IsClassifierWeight(weight.name)) continue;
      const WeightMapping mapping(spec.backbone, weight.name, ExternalLayout::kBackbone);
      const std::string& name = mapping.names().at(0);
      saved_modules.insert(name.substr(0, name.find('.')));
      sink(kPeftModelPrefix + mapping.prefix() + name, read_weight(weight));
    }
  };
  WriteSafetensors(directory / kPeftWeightsFileName, source, convert_adapter);

  if (const std::vector<WeightSpec> memory = GetMemorySpec(spec).weights; !memory.empty()) {
    WriteSafetensors(directory / kMemoryWeightsFileName, source,
                     [&](const WeightSource& read_weight, const TensorSink& sink) {
                       for (const WeightSpec& weight : memory)
                         sink(weight.name, read_weight(weight));
                     });
  }

  // peft matches suffixes, so BERT's "output.dense" would also select "attention.output.dense".
  std::vector<std::string> target_modules;
  target_modules.reserve(modules.size());
  for (const LoraModule& module : modules)
    target_modules.push_back(text_model_prefix + module.name);
  WriteFileAtomically(directory / kPeftConfigFile,
                      FormatPeftConfig(spec.backbone, spec.tuning, base_name, target_modules,
                                       {saved_modules.begin(), saved_modules.end()}));
}

}  // namespace baton
