// One training step: make the batch, run the forward and backward passes and the gradient
// all-reduce, and update the weights. `baton train` and `baton bench` both use it.
#pragma once

#include <future>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "trainer/optim/optimizer.h"
#include "trainer/plan/planner.h"
#include "trainer/setup/curriculum.h"
#include "trainer/setup/model_setup.h"
#include "trainer/setup/runtime.h"
#include "trainer/step/executor.h"

namespace baton {

// Resolves the settings that the config leaves to auto. Returns `previous` (from a checkpoint) if
// it has layouts that still fit in memory, and otherwise the planner's choice. Collective. Throws a
// UserError if no layout fits.
ResolvedConfig ResolveConfig(const ModelSetup& model_setup, const Runtime& runtime,
                             const ResolvedConfig& previous = {});

struct StepResult {
  double loss = 0;           // The mean cross-entropy over all ranks' labels.
  double gradient_norm = 0;  // Before clipping.
  double learning_rate = 0;  // The backbone's, which is 0 while it is frozen.
  // Set if the config has train.memory_lr or train.freeze_backbone in any stage.
  std::optional<double> memory_learning_rate;
  int64_t token_count = 0;  // Input tokens of all ranks.
  bool is_skipped = false;  // The gradient was not finite, so the weights are unchanged.
  std::map<std::string, double> memory_metrics;  // From AllReduceMemoryMetrics().
};

// Owns the model, the optimizer and the training data of a rank.
class TrainStep {
 public:
  // Collective. The weights are zero until InitializeWeights() or a checkpoint sets them.
  TrainStep(const ModelSetup& model_setup, const Runtime& runtime,
            const ResolvedConfig& resolved_config);

  // Collective. Gives every rank the weights that rank 0 reads from `source` or, if that is null,
  // the config's pretrained or random initial weights.
  void InitializeWeights(WeightSource source = nullptr);

  // Runs the step that follows `progress`, and increments the counters in `progress`. Collective.
  StepResult Run(TrainingProgress& progress, Trace* trace = nullptr);
  // Returns the global batch of the step that follows `progress`. It is the same on all ranks.
  std::vector<Sample> MakeSamples(const TrainingProgress& progress) const;
  // Returns this rank's part of that step.
  RankWorkload MakeWorkload(const TrainingProgress& progress) const;

  // The memory that stays allocated between steps besides the weights, maximized over the stages:
  // the gradient, the optimizer state and the CUDA graphs. Validation may use the remainder.
  double resident_bytes() const { return resources_.resident_bytes; }
  // The number of CUDA graphs that this rank has captured in the current stage.
  int64_t graph_capture_count() const {
    return executor_.graph_cache() != nullptr ? executor_.graph_cache()->capture_count() : 0;
  }

  Model& model() { return model_; }
  Optimizer& optimizer() { return optimizer_; }
  const TrainingData& data() const { return data_; }

 private:
  // Returns MakeWorkload(progress), prefetched during the previous step if possible, and starts
  // prefetching the next step's on another thread.
  RankWorkload TakePrefetchedWorkload(const TrainingProgress& progress);

  const Config& config_;
  const Runtime& runtime_;
  ModelFootprint footprint_;
  RunResources resources_;
  Model model_;
  Optimizer optimizer_;
  Executor executor_;
  TrainingData data_;
  int64_t last_stage_ = -1;                          // -1 before the first step.
  std::pair<int64_t, int64_t> prefetched_position_;  // The step and stage of the prefetch.
  std::future<RankWorkload> prefetched_workload_;
};

}  // namespace baton
