// Reads external state dicts: Hugging Face backbones, and the checkpoints of the RMT and ARMT
// authors' code.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "model/formats/state_dict.h"
#include "model/initialize.h"
#include "model/io/armt_config.h"
#include "model/io/weight_mapping.h"

namespace baton {

class PretrainedWeights {
 public:
  // `path` is a weight file or a model directory, as for OpenStateDict(). Reads no tensor values.
  explicit PretrainedWeights(const std::filesystem::path& path);

  // Returns the options of armt_config(), or else infers those of RMT or ARMT from the tensors.
  // Returns nullopt for a backbone alone.
  std::optional<MemoryOptions> DetectMemoryOptions() const;
  // The config.json beside the weights, if they have ExternalLayout::kArmtModel.
  const std::optional<ArmtConfig>& armt_config() const { return armt_config_; }
  // Returns the external names and layout of Baton's weight `name` in these weights.
  WeightMapping MapWeight(const Architecture& backbone, const std::string& name) const;

  // Returns the backbone's weights, and the memory's if there is one, as host tensors of the stored
  // type. Throws a UserError for a missing or unexpected tensor, a shape mismatch, or a memory of
  // another kind. The result does not refer to this object.
  PartialWeightSource MakeSource(const ModelSpec& spec) const;

 private:
  // Returns the stored name that equals `name` after any module prefix, or null.
  const std::string* FindStoredName(const std::string& name) const;
  // Returns the stored names of the external tensors of `weight`, after verifying their types and
  // shapes.
  std::vector<std::string> FindStoredParts(const WeightSpec& weight,
                                           const WeightMapping& mapping) const;

  std::string path_;
  LazyStateDict tensors_;
  ExternalLayout layout_ = ExternalLayout::kBackbone;
  std::optional<ArmtConfig> armt_config_;
};

}  // namespace baton
