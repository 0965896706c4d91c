#include "trainer/sweep/trial_setups.h"

#include "base/logging.h"
#include "trainer/setup/data_setup.h"
#include "trainer/store/checkpoint.h"
#include "trainer/sweep/evaluation_check.h"

namespace baton {

std::optional<ModelSetup> ReadSetupIfDataIsUnchanged(const World& world, const Trial& trial,
                                                     const RunDirectory& run) {
  const Checkpoint checkpoint(run.best_path());
  ModelSetup model_setup = checkpoint.ReadModelSetup();
  model_setup.config.data = trial.config.data;
  if (OpenTrainingData(model_setup, world).fingerprint() !=
      checkpoint.ReadProgress().value().data_fingerprint)
    return std::nullopt;
  return model_setup;
}

void TrialSetups::AddTrained(const Trial& trial, const RunDirectory& run) {
  if (Find(trial) != nullptr ||
      !world_.AllReduceAny(world_.rank() == 0 &&
                           ReadTrialResult(run.root()).state != TrialState::kUnfinished &&
                           HasValidBestModel(run)))
    return;
  std::optional<ModelSetup> model_setup = ReadSetupIfDataIsUnchanged(world_, trial, run);
  if (!model_setup) {
    throw UserError(
        "the training data differs from what {} was trained on.\nRestore it, or start a new "
        "sweep with another --out.",
        run.root().string());
  }
  setups_.emplace_back(&trial, std::move(*model_setup));
}

void TrialSetups::AddUntrained(const Trial& trial) {
  if (Find(trial) != nullptr) return;
  std::optional<ModelSetup> model_setup;
  try {
    model_setup = trial_set_.source
                      ? Checkpoint(trial_set_.source->checkpoint_path).ReadModelSetup()
                      : MakeModelSetup(trial.config, &world_.activity());
  } catch (const UserError& error) {
    VLOG(1) << "the evaluations of " << trial.directory << " are not checked: " << error.what();
  }
  if (!world_.AllReduceAny(!model_setup)) setups_.emplace_back(&trial, std::move(*model_setup));
}

std::optional<ModelSetup> TrialSetups::Get(const Trial& trial) const {
  const ModelSetup* shared = Find(trial);
  if (shared == nullptr) return std::nullopt;
  ModelSetup model_setup = *shared;
  model_setup.config = trial.config;
  if (!trial.config.model.segment) model_setup.config.model.segment = shared->config.model.segment;
  return model_setup;
}

const ModelSetup* TrialSetups::Find(const Trial& trial) const {
  const auto get_key = [](const Config& config) {
    return std::tie(config.data, config.model.pretrained, config.model.arch,
                    config.model.shape.layer_count);
  };
  for (const auto& [other, model_setup] : setups_) {
    if (get_key(other->config) == get_key(trial.config)) return &model_setup;
  }
  return nullptr;
}

}  // namespace baton
