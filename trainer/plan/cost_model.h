// Predicts the compute time of a cell's passes and of the optimizer step.
#pragma once

#include <cstdint>
#include <map>

#include "trainer/config/config.h"
#include "trainer/plan/footprint.h"
#include "trainer/plan/layout.h"
#include "trainer/plan/machine_profile.h"

namespace baton {

// Returns true if the config's `cuda_graphs` selects graphs for cells of up to `sample_count`
// samples.
bool ShouldUseCudaGraphs(const Config& config, const ModelFootprint& footprint, bool is_gpu,
                         int64_t sample_count);

// The times of one inner segment of a micro-batch, over all layers.
struct PassTimes {
  double forward_seconds = 0;
  double input_gradient_seconds = 0;
  double weight_gradient_seconds = 0;
  // The part of `forward_seconds` that runs the head, forward and backward. A recomputed cell's
  // first pass omits it.
  double loss_seconds = 0;

  double total_seconds() const {
    return forward_seconds + input_gradient_seconds + weight_gradient_seconds;
  }
};

// Adds up FLOPs, memory traffic and per-layer overhead. Measurements can correct the result.
class ComputeCostModel {
 public:
  ComputeCostModel(const Config& config, const ModelFootprint& footprint,
                   const MachineProfile& machine);

  // For `sample_count` samples with a label at `label_fraction` of their tokens, in strips of
  // `strip_length` segments.
  PassTimes EstimatePassTimes(int64_t sample_count, double label_fraction, int strip_length,
                              const ExecutionPolicy& policy) const;
  // The time of an unsharded optimizer step.
  double update_seconds() const { return update_seconds_; }

  // Records measured times. Later estimates are scaled by the ratio of measured to predicted time,
  // interpolated between the nearest measured sample counts.
  void AddMeasurement(int64_t sample_count, double label_fraction, const ExecutionPolicy& policy,
                      double forward_seconds, double backward_seconds);
  void set_update_seconds(double seconds) { update_seconds_ = seconds; }

 private:
  // Measured time divided by predicted time.
  struct CorrectionFactors {
    double forward = 1;
    double backward = 1;
  };

  PassTimes EstimateFromProfile(int64_t sample_count, double label_fraction, int strip_length,
                                const ExecutionPolicy& policy) const;

  ModelFootprint footprint_;
  MachineProfile machine_;
  double update_seconds_;
  std::map<int64_t, CorrectionFactors> correction_factors_;  // By sample count.
};

}  // namespace baton
