// Distributes evaluation samples over the ranks, scores the model's outputs, and gathers the
// results.
#pragma once

#include "trainer/eval/evaluator.h"
#include "trainer/eval/sharded_inference.h"

namespace baton {

struct EvalSample {
  Question question;
  SampleId id;
};

// Both EvaluateSamples() overloads are collective. Every rank gets all results, sorted by SampleId;
// after a stop request, every rank throws StopRequestedError.
struct DistributedEvaluator {
  using SampleIds = std::vector<SampleId>;

  // Calls `next_sample` for this rank's samples until it returns nullopt. With `pipeline_size` > 1,
  // it must return the same samples on all ranks.
  std::vector<SampleResult> EvaluateSamples(
      const std::function<std::optional<EvalSample>()>& next_sample, int pipeline_size = 1) const;
  // Assigns `sample_ids` to the ranks round-robin. If that would leave at least half of the ranks
  // idle and no sample needs a loss, uses the wavefront (evaluator.h) where the model allows it.
  std::vector<SampleResult> EvaluateSamples(
      const SampleIds& sample_ids,
      const std::function<Question(int64_t entry_index, int64_t sample_index)>& make_question)
      const;
  // Returns the ids of the first `samples_per_entry` samples of each of `entry_count` entries.
  static SampleIds ListSampleIds(int64_t entry_count, int64_t samples_per_entry);

  const Evaluator& evaluator;
  Evaluator::ProgressCallback on_progress;
  // If set, receives the results of each batch that this rank completes.
  std::function<void(std::span<const SampleResult>)> on_batch;
  // If not empty, the path prefix of a BatchSnapshot for each batch in progress.
  std::string snapshot_prefix;
  // Required if the model's weights are sharded, and otherwise null.
  const ShardedInference* sharded_inference = nullptr;
  bool computes_log_probabilities = false;  // See SampleDetails.
};

}  // namespace baton
