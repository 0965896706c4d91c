#include "tests/harness/step_runner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ranges>
#include <utility>

#include "tests/support/models.h"
#include "trainer/optim/collectives.h"
#include "trainer/plan/stage_estimator.h"
#include "trainer/step/memory_metrics.h"

namespace baton::test {
namespace {

// What the ranks compute in a step.
struct StepWork {
  int strip_length = 1;
  std::vector<ActionList> actions;               // By rank.
  std::vector<std::vector<int>> sample_indices;  // Of each rank's micro-batches.

  bool operator==(const StepWork&) const = default;
};

StepWork DescribeStepWork(const std::vector<Sample>& samples, const WorkloadOptions& options,
                          int world_size) {
  StepWork work{options.layout.strip_length};
  for (int rank = 0; rank < world_size; ++rank) {
    const RankWorkload workload =
        MakeTrainingWorkload(samples, options, /*dropout_seed=*/0, rank, world_size);
    work.actions.push_back(workload.actions);
    for (const MicroBatch& micro_batch : workload.partition.micro_batches)
      work.sample_indices.push_back(micro_batch.sample_indices);
  }
  return work;
}

// A scalar can be near zero by chance, so it is compared together with its layer's weight.
at::Tensor GetComparedGradient(const LossAndGradients& result, const std::string& name) {
  at::Tensor gradient = result.gradients.at(name).flatten();
  const auto weight = result.gradients.find(name.substr(0, name.rfind('.')) + ".weight");
  if (gradient.numel() > 1 || weight == result.gradients.end()) return gradient;
  return at::cat({gradient, weight->second.flatten()});
}

}  // namespace

const Runtime& GetRuntime(const std::string& device) {
  // Leaked, since static destructors run after CUDA has shut down.
  static auto& runtimes = *new std::map<std::string, Runtime>();
  setenv("BATON_SHARE_GPU", "1", /*replace=*/1);
  return runtimes
      .try_emplace(device, GetTestWorld(), Config{.device = ParseEnum<DeviceKind>(device)})
      .first->second;
}

void ExpectNear(const LossAndGradients& actual, const LossAndGradients& expected, double tolerance,
                double min_gradient_norm) {
  EXPECT_NEAR(actual.loss, expected.loss, tolerance * expected.loss);
  for (const std::string& name : expected.gradients | std::views::keys) {
    const at::Tensor actual_gradient = GetComparedGradient(actual, name).cpu();
    const at::Tensor expected_gradient = GetComparedGradient(expected, name).cpu();
    const double error =
        min_gradient_norm > 0 && expected_gradient.norm().item<double>() < min_gradient_norm
            ? (actual_gradient - expected_gradient).norm().item<double>() / min_gradient_norm
            : ComputeRelativeError(actual_gradient, expected_gradient);
    EXPECT_LT(error, tolerance) << "the gradient of " << name;
  }
  for (const auto& [key, value] : expected.memory_metrics) {
    ASSERT_TRUE(actual.memory_metrics.contains(key)) << key;
    EXPECT_NEAR(actual.memory_metrics.at(key), value, tolerance * (1 + std::abs(value))) << key;
  }
}

void StepRunner::SetModel(std::unique_ptr<Model> model) {
  executor_.reset();
  model_ = std::move(model);
  executor_.emplace(*model_, runtime_->transport(), world_.activity());
}

WorkloadOptions StepRunner::MakeWorkloadOptions(const ParallelLayout& layout, int bptt) const {
  Config config;
  config.curriculum.segments = {{kMaxSegmentCount}};
  if (bptt > 0) config.train.bptt = bptt;
  const ModelFootprint footprint = ComputeFootprint(model_->spec(), Precision::kFp64);
  return {.segmentation = model_->spec().segmentation(),
          .segment_count = kMaxSegmentCount,
          .layer_count = static_cast<int>(model_->all_layers().end),
          .bptt = static_cast<int>(GetEffectiveBptt(config, footprint, /*stage=*/0).value_or(0)),
          .layout = layout,
          .are_weights_sharded = model_->weights().is_sharded(),
          .has_memory_loss = model_->memory_spec().has_loss};
}

LossAndGradients StepRunner::RunStep(const std::vector<Sample>& samples,
                                     const ParallelLayout& layout, int bptt,
                                     uint64_t dropout_seed) const {
  WorkloadOptions options = MakeWorkloadOptions(layout, bptt);
  options.bucket_count = layout.should_recompute ? 1 : 3;
  RankWorkload workload =
      MakeTrainingWorkload(samples, options, dropout_seed, world_.rank(), world_.size());
  workload.dropout = dropout_;
  workload.memory_dropout = memory_dropout_;
  workload.policy = policy_;
  model_->weights().flat_trainable().grad.zero_();
  model_->weights().flat_shards().grad.zero_();
  const ExecutionResult execution = executor_->Run(workload);
  LossAndGradients result{world_.AllReduceSum({execution.loss.item<double>()})[0] /
                          workload.label_count};
  result.memory_metrics = AllReduceMemoryMetrics(
      world_, model_->memory_spec(), execution.memory_statistics, workload.sample_segment_count);
  for (const Parameter& weight : model_->weights().parameters()) {
    if (weight.grad.defined()) result.gradients[weight.name] = GatherGradient(weight);
  }
  return result;
}

at::Tensor StepRunner::GatherGradient(const Parameter& weight) const {
  if (!weight.sharded_layer) return weight.grad.clone();
  const Parameter& shard = model_->weights().sharded_layers()[*weight.sharded_layer].shard();
  const at::Tensor complete = shard.grad.new_zeros({world_.size(), shard.grad.numel()});
  complete[world_.rank()].copy_(shard.grad);
  AllReduceSum(runtime_->transport(), complete);
  return complete.flatten().narrow(0, weight.offset, weight.grad.numel()).view(weight.grad.sizes());
}

std::vector<ParallelLayout> StepRunner::ListLayouts(
    int bptt, const std::vector<int>& micro_batch_sizes) const {
  const bool is_sharded = model_->weights().is_sharded();
  std::vector<ParallelLayout> layouts;
  for (int pipeline_size = 1; pipeline_size <= world_.size(); ++pipeline_size) {
    std::vector<PipelineSchedule> schedules = {PipelineSchedule::k1F1B};
    if (pipeline_size > 1 && pipeline_size == world_.size())
      schedules.emplace_back(PipelineSchedule::kZeroBubble);
    if (model_->memory_spec().is_layerwise() &&
        (pipeline_size > 1 || world_.size() == 1 || is_sharded))
      schedules.emplace_back(PipelineSchedule::kWavefront);
    for (const int micro_batch_size : micro_batch_sizes) {
      // Full recomputation, or partial recomputation that saves every second state.
      const int recompute_interval = micro_batch_size == 1 ? 1 : 2;
      for (const PipelineSchedule schedule : schedules) {
        const bool has_strips = schedule == PipelineSchedule::kWavefront && pipeline_size == 1 &&
                                bptt == 0 && !is_sharded && !should_recompute_layers_;
        for (const bool should_recompute : {false, true}) {
          layouts.push_back({pipeline_size, micro_batch_size, should_recompute, schedule,
                             2 * recompute_interval - 1, recompute_interval,
                             /*strip_length=*/has_strips ? 2 : 1, /*allows_cuda_graphs=*/true,
                             should_recompute_layers_});
        }
      }
    }
  }
  return layouts;
}

void StepRunner::ExpectOnEveryLayout(const std::vector<Sample>& samples, int bptt,
                                     const LossAndGradients& expected,
                                     const std::vector<int>& micro_batch_sizes) const {
  std::vector<StepWork> tested_work;
  for (const ParallelLayout& layout : ListLayouts(bptt, micro_batch_sizes)) {
    StepWork work = DescribeStepWork(samples, MakeWorkloadOptions(layout, bptt), world_.size());
    if (std::ranges::contains(tested_work, work)) continue;
    tested_work.push_back(std::move(work));
    SCOPED_TRACE(DescribeLayout(layout));
    ExpectNear(RunStep(samples, layout, bptt), expected, tolerance_, min_gradient_norm_);
  }
}

}  // namespace baton::test
