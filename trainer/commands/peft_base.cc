#include "trainer/commands/peft_base.h"

#include "base/error.h"
#include "model/hub/hub.h"
#include "model/io/exported_config.h"
#include "model/io/pretrained_weights.h"
#include "trainer/store/checkpoint.h"

namespace baton {
namespace {

// Serializes the settings of `backbone` that determine what its blocks compute.
std::string SerializeBlockSettings(Architecture backbone) {
  backbone.eos_id = backbone.bos_id = backbone.cls_id = backbone.sep_id = -1;
  backbone.has_legacy_tokenizer = backbone.has_numbered_classes = false;
  backbone.separates_empty_memory = false;
  backbone.eos_ids.clear();
  backbone.class_names.clear();
  backbone.config_json.clear();
  return SerializeArchitecture(backbone);
}

}  // namespace

PeftBase OpenPeftBase(const std::string& name, const ModelSpec& spec) {
  const std::filesystem::path directory = FindModel(name, ModelFiles::kAll);
  const PretrainedWeights weights(directory);
  if (weights.DetectMemoryOptions() ||
      ReadExportedConfig(directory).value_or(ExportedConfig()).architecture) {
    throw UserError("the base model {} has its own memory or framing, which peft can't load", name);
  }
  if (SerializeBlockSettings(ReadArchitecture(directory / "config.json")) !=
      SerializeBlockSettings(spec.backbone)) {
    throw UserError("the config.json of {} describes another backbone than the adapter's", name);
  }
  return {std::filesystem::is_directory(name)
              ? std::filesystem::absolute(name).lexically_normal().string()
              : name,
          directory, weights.MakeSource(spec)};
}

std::string DigestFrozenWeights(const ModelSpec& spec, const WeightSource& source) {
  Digest digest;
  for (const WeightSpec& weight : ListWeightSpecs(spec)) {
    if (weight.is_frozen) UpdateWeightsDigest(source(weight), digest);
  }
  return digest.FinalizeHex();
}

void RequireBaseDigest(const PeftBase& base, const ModelSpec& spec, const std::string& digest) {
  if (DigestFrozenWeights(spec, base.weights.read_weight) == digest) return;
  throw UserError("the weights of {} differ from those that the adapter was trained on", base.name);
}

}  // namespace baton
