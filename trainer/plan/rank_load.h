// Bounds on one rank's work in a step, from which the estimates of memory and time derive.
#pragma once

#include "trainer/plan/stage_estimator.h"

namespace baton {

// A "segment" here is a strip if the layout has strips.
struct RankLoad {
  double micro_batch_size = 0;  // The maximum number of samples in a cell.
  double micro_batch_count = 0;
  double in_flight_count = 0;  // Micro-batches between their forward and backward passes.
  double pending_segment_count =
      0;  // Segments of one micro-batch that await their backward passes.
  // The pending segments of all micro-batches: those that hold what their forward pass has saved,
  // and those that hold only their inputs.
  double live_segment_count = 0;
  double recomputed_segment_count = 0;

  // Divided by `micro_batch_size`.
  double saved_bytes = 0;  // The activations of one segment.
  double logit_bytes = 0;  // One chunk of logits and their gradient.
};

RankLoad ComputeRankLoad(const StageEstimator& estimator, const ParallelLayout& layout);

// Returns the memory that a backward pass allocates for the operands of its weight gradients. The
// other operands are saved activations.
inline double GetWeightGradOperandBytes(const ModelFootprint& footprint) {
  return 0.85 * footprint.deferred_bytes;
}

}  // namespace baton
