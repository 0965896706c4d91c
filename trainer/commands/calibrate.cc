#include "trainer/commands/calibrate.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "model/initialize.h"
#include "trainer/optim/optimizer.h"
#include "trainer/plan/stage_estimator.h"
#include "trainer/step/executor.h"
#include "trainer/ui/stopwatch.h"

namespace baton {
namespace {

constexpr double kSecondsPerSize = 2;
constexpr double kTotalSeconds = 6;

// Of two middle values, returns the lower, since the first run is slow.
double ComputeLowerMedian(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// Returns the largest `sample_count` for which MakeThreeSegmentWorkload() fits `memory_bytes`.
double CountFittingSamples(const ModelFootprint& footprint, double memory_bytes,
                           double label_fraction) {
  constexpr double kUsableFraction = 0.7;
  const double fixed_bytes = footprint.weight_bytes + 3 * footprint.gradient_bytes;
  const double label_bytes =
      3 * footprint.label_bytes + footprint.logit_bytes + footprint.logit_gradient_bytes;
  const double sample_bytes = 3 * footprint.activation_bytes + footprint.scratch_bytes +
                              label_fraction * footprint.max_label_count * label_bytes;
  if (fixed_bytes + sample_bytes > kUsableFraction * memory_bytes) {
    throw UserError(
        "timing this model needs {:.1f} GiB, over the limit of {:.0f}% of this device's {:.1f} "
        "GiB; set dist.profile to plan without timing",
        (fixed_bytes + sample_bytes) / 0x1p30, 100 * kUsableFraction, memory_bytes / 0x1p30);
  }
  return (kUsableFraction * memory_bytes - fixed_bytes) / sample_bytes;
}

// Returns a step of random samples of three full segments, with one label or one at every token.
RankWorkload MakeThreeSegmentWorkload(const Model& model, int sample_count,
                                      bool has_recurrent_gradient, bool labels_every_token) {
  Rng rng(0);
  const int64_t segment_length = model.spec().segment_length;
  std::vector<Sample> batch;
  for (int i = 0; i < sample_count; ++i) {
    std::vector<int32_t> tokens(3 * segment_length + 1);
    for (int32_t& token : tokens) token = rng.NextIndex(model.spec().backbone.vocab_size);
    tokens.back() = 0;  // A valid class label for an encoder.
    batch.emplace_back(tokens, labels_every_token ? 3 * segment_length : 1);
  }
  const WorkloadOptions options{.segmentation = model.spec().segmentation(),
                                .segment_count = 3,
                                .layer_count = static_cast<int>(model.all_layers().end),
                                .bptt = has_recurrent_gradient ? 0 : 1,
                                .layout = {.micro_batch_size = sample_count}};
  return MakeTrainingWorkload(batch, options, /*dropout_seed=*/0, /*rank=*/0, /*world_size=*/1);
}

}  // namespace

void CalibrateCostModel(const ModelSetup& model_setup, const Runtime& runtime,
                        const ModelFootprint& footprint, int max_sample_count,
                        ComputeCostModel& cost_model) {
  const Config& config = model_setup.config;
  const double label_fraction =
      std::round(GetLabelFraction(config, footprint, config.stage_count() - 1));
  max_sample_count = static_cast<int>(std::clamp<double>(
      CountFittingSamples(footprint, runtime.hardware().memory_bytes, label_fraction), 1,
      max_sample_count));
  Model model(model_setup.spec(), runtime.device(), runtime.compute_type(), /*is_trainable=*/true);
  runtime.ApplyPrecision(model.weights());
  InitializeWeights(model, config.seed);
  Optimizer optimizer(model, config);
  const bool is_gpu = runtime.device().is_cuda();
  const Executor executor(model, runtime.transport(), runtime.world().activity());
  // The trace name of the cell to time: the middle segment, or the last if only that has a backward
  // pass, which is the case without a recurrent gradient.
  const std::string timed_cell =
      footprint.has_recurrent_gradient || label_fraction > 0 ? " m0 s1 " : " m0 s2 ";

  std::vector<double> update_seconds;
  const Stopwatch total_stopwatch;
  for (int sample_count = 1;
       sample_count < 4 * max_sample_count && total_stopwatch.seconds() < kTotalSeconds;
       sample_count *= 4) {
    const int batch_size = std::min(sample_count, max_sample_count);
    RankWorkload workload = MakeThreeSegmentWorkload(
        model, batch_size, footprint.has_recurrent_gradient, label_fraction > 0);
    workload.dropout = config.model.dropout;
    executor.ClearCudaGraphs();
    if (ShouldUseCudaGraphs(config, footprint, is_gpu, batch_size))
      workload.policy.cuda_graphs = CudaGraphLimits();
    // On a GPU, the first run initializes libraries and captures CUDA graphs.
    if (is_gpu) executor.Run(workload);
    std::vector<double> forward_seconds, backward_seconds;
    for (const Stopwatch stopwatch;
         forward_seconds.empty() ||
         (stopwatch.seconds() < kSecondsPerSize && forward_seconds.size() < 9);) {
      Trace trace(runtime.device());
      executor.Run(workload, {}, &trace);
      {
        const Trace::Scope trace_scope(&trace, "update");
        optimizer.Step(/*learning_rate=*/0, /*update_count=*/1);
      }
      for (const auto& [name, start_seconds, duration_seconds] : trace.GetEvents()) {
        if (name == "update") update_seconds.push_back(duration_seconds);
        if (!name.contains(timed_cell)) continue;
        if (name.starts_with("forward")) {
          forward_seconds.push_back(duration_seconds);
        } else {
          backward_seconds.push_back(duration_seconds);
        }
      }
    }
    cost_model.AddMeasurement(batch_size, label_fraction, workload.policy,
                              ComputeLowerMedian(forward_seconds),
                              ComputeLowerMedian(backward_seconds));
  }
  cost_model.set_update_seconds(ComputeLowerMedian(update_seconds));
}

}  // namespace baton
