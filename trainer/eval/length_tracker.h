// Scores a model in training at curriculum.validate_lengths, on the samples that
// `baton eval --held-out` takes. No decision of the training loop reads the results.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/mix.h"
#include "trainer/eval/distributed_evaluator.h"
#include "trainer/eval/eval_length.h"
#include "trainer/store/metrics_logger.h"

namespace baton {

class LengthTracker {
 public:
  // Collective. Opens the held-out data, unless there is no length. Throws a UserError for a length
  // at which no task has a sample. `model_setup` must outlive the tracker.
  LengthTracker(const ModelSetup& model_setup, const World& world);

  // Collective. Returns a score for each length and each task that is active in `stage` and has
  // samples at that length. Throws StopRequestedError on all ranks after a stop request.
  std::vector<TrackedScore> Evaluate(const DistributedEvaluator& evaluator,
                                     const TrainingData& training_data, int64_t stage) const;

 private:
  int64_t CountSamples(const std::string& task, const EvalLength& length) const;

  const Config& config_;
  std::vector<EvalLength> lengths_;
  std::optional<TestData> data_;
};

}  // namespace baton
