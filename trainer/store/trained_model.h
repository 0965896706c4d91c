// Loads a command's MODEL argument for inference: a checkpoint, a run directory or a pretrained
// backbone.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trainer/config/describe.h"
#include "trainer/setup/model_setup.h"
#include "trainer/setup/runtime.h"

namespace baton {

class Checkpoint;

struct ModelLoadOptions {
  bool is_memory_blanked = false;
  // Whether this rank computes weights_digest(). That is possible only while the weights load,
  // since the model may hold them rounded, and a running job may replace the checkpoint.
  bool hashes_weights = false;
  // If set, returns a text that is hashed after the weights.
  std::function<std::string(const Model&)> format_digest_suffix;
};

class TrainedModel {
 public:
  // Collective. `overrides` are key=value settings, and must not change a checkpoint's model keys.
  // A backbone has no memory unless they select one without trainable weights.
  TrainedModel(const World& world, const std::string& name,
               const std::vector<std::string>& overrides, const ModelLoadOptions& options);

  const ModelSetup& model_setup() const { return model_setup_; }
  const Runtime& runtime() const { return runtime_; }
  const Model& model() const { return model_; }

  // The run directory if `name` was one, and otherwise empty.
  const std::filesystem::path& run_path() const { return run_path_; }
  // The differences that `overrides` made to a checkpoint's config.
  const std::vector<ConfigDifference>& changes() const { return changes_; }

  // The config that the model was trained with. Empty for a backbone or an imported model.
  const std::optional<Config>& stored_config() const { return stored_config_; }

  // The hexadecimal digest of the stored weights. Requires ModelLoadOptions::hashes_weights.
  const std::string& weights_digest() const;

 private:
  // `checkpoint` is null for a backbone.
  TrainedModel(const World& world, const std::string& name,
               const std::vector<std::string>& overrides, const ModelLoadOptions& options,
               const std::shared_ptr<const Checkpoint>& checkpoint);

  std::filesystem::path run_path_;
  std::vector<ConfigDifference> changes_;
  std::optional<Config> stored_config_;
  ModelSetup model_setup_;
  Runtime runtime_;
  Model model_;
  std::string weights_digest_;
};

// Returns a checkpoint's `model_setup` with `overrides` applied, and sets `changes` to the config
// keys that they change. Throws a UserError if one of those defines the model.
ModelSetup OverrideTrainedSetup(ModelSetup model_setup, const std::vector<std::string>& overrides,
                                std::vector<ConfigDifference>& changes);

// Returns the setup of the model `name` without loading weights or using a device. `name` may also
// be a YAML config or a key=value setting, for the model that it would train.
ModelSetup LoadModelSetup(const std::string& name, const std::vector<std::string>& overrides);

}  // namespace baton
