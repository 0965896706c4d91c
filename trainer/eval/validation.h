// Validation during training, on held-out samples shaped like those of a curriculum stage.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "data/mix.h"
#include "trainer/config/config.h"
#include "trainer/eval/distributed_evaluator.h"

namespace baton {

// The maps are keyed by task name.
struct ValidationResult {
  std::map<std::string, double> accuracy;        // Exact match, for tasks that have answers.
  std::map<std::string, double> loss;            // Nats per token, for tasks scored by their loss.
  std::map<std::string, int64_t> sample_counts;  // Distinct samples.
  bool is_finite = true;                         // All logits were finite.
  bool has_few_samples = false;                  // As in TrainingProgress.
};

// Collective. Evaluates up to curriculum.validate_samples samples of each task that is active in
// `stage`. Throws StopRequestedError on all ranks after a stop request.
ValidationResult RunValidation(const DistributedEvaluator& evaluator, const TrainingData& data,
                               const Config& config, int64_t stage);

}  // namespace baton
