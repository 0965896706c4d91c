// Reads a LoRA adapter of the peft library, and the memory's weights if Baton exported it.
#pragma once

#include <filesystem>
#include <optional>

#include "model/formats/state_dict.h"
#include "model/initialize.h"
#include "model/io/peft_config.h"

namespace baton {

class PeftAdapter {
 public:
  static bool IsInDirectory(const std::filesystem::path& directory);

  // Reads no tensor values. Throws a UserError as ReadPeftConfig() does.
  explicit PeftAdapter(const std::filesystem::path& directory);

  const PeftConfig& config() const { return config_; }
  // Returns config().tuning, with the modules that have tensors as its targets.
  TuningOptions DetectTuning(const Architecture& backbone) const;
  // Returns the row count of the stored classifier, if there is one.
  std::optional<int64_t> DetectClassCount(const Architecture& backbone) const;

  // Returns the LoRA, classifier and memory weights that are stored. spec.tuning must be the result
  // of DetectTuning(). Throws a UserError for a missing LoRA tensor, an unexpected tensor or a
  // shape mismatch. The result does not refer to this object.
  PartialWeightSource MakeSource(const ModelSpec& spec) const;

 private:
  std::string directory_;
  PeftConfig config_;
  LazyStateDict tensors_;
};

}  // namespace baton
