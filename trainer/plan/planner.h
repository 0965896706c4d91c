// Chooses what the config leaves to auto: each stage's layout, and whether the optimizer and
// the weights are sharded.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "trainer/plan/stage_estimator.h"

namespace baton {

struct RunPlan {
  std::vector<ParallelLayout> layouts;  // One for each stage.
  bool shard_optimizer = false;
  bool shard_weights = false;  // Implies `shard_optimizer`.
};

// Throws a UserError if the config's train.* or dist.* keys don't suit the model.
void ValidateTrainSettings(const Config& config, const ModelFootprint& footprint);

// Chooses for each stage the fastest layout within `machine.budget_bytes`, with as little
// activation recomputation as possible, or else the layout with the least memory. If even that
// exceeds `machine.memory_bytes`, throws a UserError that suggests what would fit, also
// among `alternatives`. For auto, the weights are sharded only if a stage exceeds the budget
// otherwise.
RunPlan PlanRun(const Config& config, const ModelFootprint& footprint,
                const MachineProfile& machine, std::span<const ModelAlternative> alternatives = {});

// Returns true if every stage of `plan`, such as a resumed run's, fits `machine.memory_bytes`.
bool FitsInMemory(const RunPlan& plan, const Config& config, const ModelFootprint& footprint,
                  const MachineProfile& machine);

struct RunResources {
  std::vector<ExecutionPolicy> policies;  // One for each stage.
  double resident_bytes = 0;              // The maximum of StageEstimator::EstimateResidentBytes().
};

// Returns what the stages of `plan` need at run time.
RunResources GetRunResources(const RunPlan& plan, const Config& config,
                             const ModelFootprint& footprint, const MachineProfile& machine);

// Returns eval.batch, or for auto the number of samples that a rank can evaluate at once, given
// that training holds `resident_bytes`, which include the weights and are 0 outside training.
// Outside training, throws the UserError of RequireInferenceFits().
int64_t ChooseEvalBatchSize(const Config& config, const ModelFootprint& footprint,
                            const MachineProfile& machine, double resident_bytes = 0);

}  // namespace baton
