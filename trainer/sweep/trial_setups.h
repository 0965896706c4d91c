// The ModelSetup of each trial of a sweep, for checks that run no model.
#pragma once

#include "trainer/setup/model_setup.h"
#include "trainer/store/run_directory.h"
#include "trainer/sweep/trial_set.h"

namespace baton {

// Collective. Returns the setup of the best checkpoint of `run`, or nullopt if the training data of
// `trial` differs from what that checkpoint was trained on.
std::optional<ModelSetup> ReadSetupIfDataIsUnchanged(const World& world, const Trial& trial,
                                                     const RunDirectory& run);

// Trials with the same data and backbone share a setup, since opening a checkpoint's data or
// training a tokenizer takes seconds.
class TrialSetups {
 public:
  TrialSetups(const World& world, const TrialSet& trial_set)
      : world_(world), trial_set_(trial_set) {}

  // Collective. Adds the setup of `run`, if it has ended. Throws UserError if the training data
  // differs from that of its best checkpoint.
  void AddTrained(const Trial& trial, const RunDirectory& run);
  // Collective. Adds the setup with which `trial` would start, unless that is invalid: the trial
  // then fails on its own.
  void AddUntrained(const Trial& trial);
  // Returns an added setup that suits `trial`, with the trial's config.
  std::optional<ModelSetup> Get(const Trial& trial) const;

 private:
  const ModelSetup* Find(const Trial& trial) const;

  const World& world_;
  const TrialSet& trial_set_;
  std::vector<std::pair<const Trial*, ModelSetup>> setups_;
};

}  // namespace baton
