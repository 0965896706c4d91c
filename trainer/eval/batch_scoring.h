// Runs the model on one batch of evaluation samples, and scores its outputs.
#pragma once

#include <vector>

#include "trainer/eval/distributed_evaluator.h"

namespace baton {

// Returns the result of each sample of `batch`. With `pipeline_size` > 1, that many ranks make the
// call together, and only the results of rank 0 are complete.
std::vector<SampleResult> ScoreBatch(const DistributedEvaluator& distributed, int pipeline_size,
                                     std::vector<EvalSample> batch);

// Removes the BatchSnapshot files of the batch that gave `results`.
void RemoveBatchSnapshots(const DistributedEvaluator& distributed,
                          std::span<const SampleResult> results);

}  // namespace baton
