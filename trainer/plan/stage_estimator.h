// Estimates the peak memory (stage_memory.cc) and the step time (stage_time.cc) of one curriculum
// stage with a given layout.
#pragma once

#include <cstdint>
#include <optional>

#include "trainer/plan/cost_model.h"
#include "trainer/plan/layout.h"

namespace baton {

// Returns the truncated-BPTT window of `stage` in segments, if it has one: train.bptt if that is
// shorter than the stage's samples, or 1 for a memory without a recurrent gradient, where all
// windows give the same result.
std::optional<int64_t> GetEffectiveBptt(const Config& config, const ModelFootprint& footprint,
                                        int64_t stage);
// Returns the number of buckets of the gradient all-reduce: one for each 32 MiB, from 1 to 8.
int GetGradientBucketCount(const ModelFootprint& footprint);

// Returns the fraction of a stage's samples that are planned with a label at every token: those of
// `text` and, as an upper bound, of the tasks whose answers can fill segments. The others have a
// short answer.
double GetLabelFraction(const Config& config, const ModelFootprint& footprint, int64_t stage);

struct StepTime {
  double seconds = 0;
  double idle_fraction = 0;  // Of all ranks' time: pipeline bubbles and exposed communication.
  double token_count = 0;    // The expected input tokens of the global batch.
};

// The memory that a rank holds throughout a run.
struct ModelStateBytes {
  double weight_bytes = 0;
  double gradient_bytes = 0;
  double optimizer_bytes = 0;

  double total_bytes() const { return weight_bytes + gradient_bytes + optimizer_bytes; }
};

// The referenced objects must outlive it.
struct StageEstimator {
  const Config& config;
  const ModelFootprint& footprint;
  const MachineProfile& machine;
  const ComputeCostModel& cost_model;
  int64_t stage;
  bool shard_optimizer;
  bool shard_weights = false;  // Requires `shard_optimizer`.
  int64_t segment_count = config.curriculum.segments[stage];
  double label_fraction = GetLabelFraction(config, footprint, stage);
  bool freezes_backbone = config.train.freeze_backbone[stage];

  // Returns the options of a complete pipeline group.
  ScheduleOptions GetScheduleOptions(const ParallelLayout& layout) const;
  // Returns true if the cells are single layers, even outside a wavefront. That excludes CUDA
  // graphs, strips, and gathered or deferred weight gradients.
  bool RunsLayerByLayer(const ParallelLayout& layout) const {
    return shard_weights || layout.should_recompute_layers;
  }
  // Returns how the cells of `layout` run. It doesn't depend on the machine's memory.
  ExecutionPolicy MakeExecutionPolicy(const ParallelLayout& layout) const;

  // Returns an upper bound on a rank's memory, from the limits that the schedules guarantee, if all
  // samples have `segment_count` segments.
  double EstimatePeakBytes(const ParallelLayout& layout) const;
  // Returns the part of that which stays allocated during a validation, including the weights.
  double EstimateResidentBytes(const ParallelLayout& layout) const;
  ModelStateBytes EstimateModelStateBytes() const;
  // Returns the pinned host memory of a GPU rank's offloaded inputs.
  double EstimatePinnedBytes(const ParallelLayout& layout) const;
  // Returns the recompute_interval that minimizes memory. For n pending cells and an interval of k,
  // memory is k * activation_bytes + n / k * state_bytes, whose minimum is at a square root.
  int FindMinMemoryInterval(const ParallelLayout& layout) const;

  // Returns the duration of an all-gather or a reduce-scatter of a buffer of `size_bytes`.
  double EstimateCollectiveSeconds(double size_bytes) const;
  // Simulates the schedule of the busiest pipeline group, with uniformly spread sample lengths.
  StepTime SimulateStepTime(const ParallelLayout& layout) const;
  // Returns a cheap lower bound on SimulateStepTime(layout).seconds.
  double EstimateMinStepSeconds(const ParallelLayout& layout) const;
};

}  // namespace baton
