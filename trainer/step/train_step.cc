#include "trainer/step/train_step.h"

#include <ATen/ATen.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/logging.h"
#include "base/random.h"
#include "trainer/optim/learning_rate_schedule.h"
#include "trainer/plan/planner.h"
#include "trainer/setup/data_setup.h"
#include "trainer/step/memory_metrics.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

ModelFootprint GetTrainingFootprint(const ModelSetup& model_setup, const Runtime& runtime) {
  return ComputeFootprint(model_setup.spec(), runtime.precision(), runtime.hardware().is_gpu,
                          model_setup.config.model.dropout);
}

RunPlan GetRunPlan(const ResolvedConfig& resolved_config) {
  return {resolved_config.layouts, resolved_config.is_optimizer_sharded,
          resolved_config.are_weights_sharded};
}

// Returns true if the memory's learning rate can differ from the backbone's in any stage.
bool HasMemoryLearningRate(const Config& config) {
  return std::ranges::contains(config.train.freeze_backbone.values, true) ||
         std::ranges::any_of(config.train.memory_lr.values,
                             [](const std::optional<double>& value) { return value != kAuto; });
}

// Collective. Copies rank 0's contiguous `tensor` to the other ranks, as an all-gather in which
// their contributions are empty.
void BroadcastTensor(Transport& transport, int world_size, const at::Tensor& tensor) {
  std::vector<int64_t> byte_offsets(world_size + 1, static_cast<int64_t>(tensor.nbytes()));
  byte_offsets.front() = 0;
  transport.AllGather(tensor.data_ptr(), byte_offsets);
}

}  // namespace

ResolvedConfig ResolveConfig(const ModelSetup& model_setup, const Runtime& runtime,
                             const ResolvedConfig& previous) {
  const Config& config = model_setup.config;
  if (config.dist.profile != kAuto &&
      (config.dist.profile == ProfileKind::kCpu) == runtime.hardware().is_gpu) {
    throw UserError("dist.profile is {}, but this is {}", GetEnumName(*config.dist.profile),
                    runtime.hardware_description());
  }
  const ModelFootprint footprint = GetTrainingFootprint(model_setup, runtime);
  ValidateTrainSettings(config, footprint);
  const MachineProfile machine = MakeMachineProfile(config, runtime.hardware(), footprint.is_bf16);
  if (!previous.layouts.empty() && FitsInMemory(GetRunPlan(previous), config, footprint, machine))
    return previous;
  // Only rank 0 plans, since rounding on another processor could break a near tie differently.
  ResolvedConfig resolved_config;
  if (runtime.world().rank() == 0) {
    const RunPlan plan = PlanRun(config, footprint, machine,
                                 ListModelAlternatives(model_setup.spec(), runtime.precision(),
                                                       machine.is_gpu, config.model.dropout));
    resolved_config = {runtime.hardware_description(), runtime.precision(), plan.layouts,
                       plan.shard_optimizer, plan.shard_weights};
  }
  return ParseResolvedConfig(runtime.world().Broadcast(ToJson(resolved_config)));
}

TrainStep::TrainStep(const ModelSetup& model_setup, const Runtime& runtime,
                     const ResolvedConfig& resolved_config)
    : config_(model_setup.config),
      runtime_(runtime),
      footprint_(GetTrainingFootprint(model_setup, runtime)),
      resources_(
          GetRunResources(GetRunPlan(resolved_config), config_, footprint_,
                          MakeMachineProfile(config_, runtime.hardware(), footprint_.is_bf16))),
      model_(model_setup.spec(), runtime.device(), runtime.compute_type(), /*is_trainable=*/true,
             resolved_config.are_weights_sharded
                 ? WeightSharding{runtime.world().rank(), runtime.world().size()}
                 : WeightSharding()),
      optimizer_(model_, config_,
                 resolved_config.is_optimizer_sharded
                     ? OptimizerSharding{runtime.world().rank(), runtime.world().size(),
                                         &runtime.transport()}
                     : OptimizerSharding()),
      executor_(model_, runtime.transport(), runtime.world().activity()),
      data_(OpenTrainingData(model_setup, runtime.world())) {
  runtime.ApplyPrecision(model_.weights());
}

void TrainStep::InitializeWeights(WeightSource source) {
  // Only rank 0 initializes, since random values could differ in the last bit between processors.
  const World& world = runtime_.world();
  world.RunInterruptible([&] {
    if (world.rank() == 0 && !source)
      source = OpenInitialWeights(config_, model_.spec(), &world.activity());
  });
  ParameterStore& store = model_.weights();
  for (const WeightSpec& spec : model_.weight_specs()) {
    const Parameter& weight = *store.FindParameter(spec.name);
    // A weight that is not sharded is broadcast in place.
    const at::Tensor values = weight.sharded_layer
                                  ? at::empty(spec.shape, store.flat_shards().master.options())
                                  : weight.master.detach();
    world.RunInterruptible([&] {
      if (world.rank() == 0) values.copy_(source(spec));
      world.activity().RecordProgress();
    });
    if (world.size() > 1) BroadcastTensor(runtime_.transport(), world.size(), values);
    store.SetWeight(weight, values);
  }
}

std::vector<Sample> TrainStep::MakeSamples(const TrainingProgress& progress) const {
  const StageSampling sampling = GetStageShape(config_, progress.stage);
  std::vector<Sample> samples(config_.train.batch);
  for (int64_t index = 0; index < config_.train.batch; ++index) {
    samples[index] = data_.MakeTrainingSample(sampling, config_.seed, progress.step, index);
  }
  return samples;
}

RankWorkload TrainStep::MakeWorkload(const TrainingProgress& progress) const {
  const WorkloadOptions options{
      .segmentation = model_.spec().segmentation(),
      .segment_count = static_cast<int>(config_.curriculum.segments[progress.stage]),
      .layer_count = static_cast<int>(model_.all_layers().end),
      .bptt = static_cast<int>(GetEffectiveBptt(config_, footprint_, progress.stage).value_or(0)),
      .layout = progress.resolved_config.layouts[progress.stage],
      .bucket_count = GetGradientBucketCount(footprint_),
      .are_weights_sharded = model_.weights().is_sharded(),
      .has_memory_loss = model_.memory_spec().has_loss};
  RankWorkload workload =
      MakeTrainingWorkload(MakeSamples(progress), options, DeriveSeed(config_.seed, progress.step),
                           runtime_.world().rank(), runtime_.world().size());
  workload.dropout = config_.model.dropout;
  workload.memory_dropout = config_.train.memory_dropout[progress.stage];
  workload.policy = resources_.policies[progress.stage];
  return workload;
}

RankWorkload TrainStep::TakePrefetchedWorkload(const TrainingProgress& progress) {
  RECORD_USER_SCOPE("waiting for samples");
  const bool is_prefetched = prefetched_workload_.valid() &&
                             prefetched_position_ == std::pair(progress.step, progress.stage);
  RankWorkload workload = is_prefetched ? prefetched_workload_.get() : MakeWorkload(progress);
  TrainingProgress next = progress;
  ++next.step;
  prefetched_position_ = {next.step, next.stage};
  prefetched_workload_ =
      std::async(std::launch::async, [this, next] { return MakeWorkload(next); });
  return workload;
}

StepResult TrainStep::Run(TrainingProgress& progress, Trace* trace) {
  if (last_stage_ < 0)
    runtime_.WarnAboutSlowAttention(model_.spec().backbone.head_dim, config_.model.dropout);
  // The planner assumed that no CUDA graphs or pinned blocks of the previous stage occupy memory.
  if (std::exchange(last_stage_, progress.stage) != progress.stage) {
    executor_.ClearCudaGraphs();
    if (model_.device().is_cuda()) at::getHostAllocator(at::kCUDA)->empty_cache();
    if (config_.train.freeze_backbone[progress.stage])
      Log("  the backbone is frozen in this stage");
    if (resources_.policies[progress.stage].cuda_graphs)
      Log("  segments run as captured graphs from step {}", progress.step + 1);
    VLOG(1) << "stage " << progress.stage + 1 << " uses "
            << DescribeLayout(progress.resolved_config.layouts[progress.stage]);
  }
  runtime_.world().activity().step = progress.step + 1;
  const RankWorkload workload = TakePrefetchedWorkload(progress);
  VLOG(2) << "step " << progress.step + 1 << ": " << workload.actions.size() << " actions on "
          << workload.partition.micro_batches.size() << " micro-batches";
  const StepSettings settings = MakeStepSettings(config_, progress);
  StepResult result{.learning_rate = settings.backbone ? settings.backbone->learning_rate : 0,
                    .token_count = workload.token_count};
  if (HasMemoryLearningRate(config_)) result.memory_learning_rate = settings.memory.learning_rate;
  const ExecutionResult execution = executor_.Run(workload, {}, trace);
  const Trace::Scope trace_scope(trace, "update");
  const at::Tensor gradient_norm = optimizer_.Step(settings);

  // One copy, so that reading both values synchronizes with the device once.
  const at::Tensor host_scalars =
      at::stack({execution.loss, gradient_norm}).to(at::kCPU, at::kDouble);
  result.loss =
      runtime_.world().AllReduceSum({host_scalars[0].item<double>()})[0] / workload.label_count;
  result.memory_metrics =
      AllReduceMemoryMetrics(runtime_.world(), model_.memory_spec(), execution.memory_statistics,
                             workload.sample_segment_count);
  result.gradient_norm = host_scalars[1].item<double>();
  result.is_skipped = !std::isfinite(result.gradient_norm);

  ++progress.step;
  ++progress.stage_step;
  if (!result.is_skipped) {
    ++progress.update_count;
    if (!settings.backbone) ++progress.frozen_update_count;
  }
  progress.consecutive_skip_count = result.is_skipped ? progress.consecutive_skip_count + 1 : 0;
  return result;
}

}  // namespace baton
