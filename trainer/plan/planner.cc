#include "trainer/plan/planner.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "trainer/plan/layout_search.h"
#include "trainer/plan/refusal.h"

namespace baton {
namespace {

struct TimedPlan {
  RunPlan plan;
  double seconds = 0;     // Of all steps of all stages. Infinite if a stage exceeds the budget.
  double peak_bytes = 0;  // Of any stage.
};

TimedPlan PlanStages(const Config& config, const ModelFootprint& footprint,
                     const MachineProfile& machine, bool shard_optimizer, bool shard_weights) {
  const ComputeCostModel cost_model(config, footprint, machine);
  TimedPlan result{.plan = {.shard_optimizer = shard_optimizer, .shard_weights = shard_weights}};
  for (int64_t stage = 0; stage < config.stage_count(); ++stage) {
    const StageEstimator estimator{config, footprint,       machine,      cost_model,
                                   stage,  shard_optimizer, shard_weights};
    const TimedLayout fastest = FindFastestLayout(estimator);
    result.plan.layouts.push_back(fastest.layout);
    result.seconds += fastest.seconds * config.curriculum.steps[stage];
    result.peak_bytes = std::max(result.peak_bytes, estimator.EstimatePeakBytes(fastest.layout));
  }
  return result;
}

// Resolves dist.shard_optimizer.
TimedPlan PlanWithReplicatedWeights(const Config& config, const ModelFootprint& footprint,
                                    const MachineProfile& machine) {
  const auto plan_stages = [&](bool shard_optimizer) {
    return PlanStages(config, footprint, machine, shard_optimizer, /*shard_weights=*/false);
  };
  const std::optional<bool> requested = config.dist.shard_optimizer;
  if (machine.world_size == 1 || requested != kAuto)
    return plan_stages(machine.world_size > 1 && requested == true);
  TimedPlan replicated = plan_stages(false);
  const std::vector<ParallelLayout>& layouts = replicated.plan.layouts;
  if (std::isinf(replicated.seconds) ||
      (config.train.replay_layers == kAuto &&
       std::ranges::any_of(layouts, &ParallelLayout::should_recompute_layers)))
    return plan_stages(true);
  if (std::ranges::any_of(layouts, &ParallelLayout::should_recompute)) {
    const TimedPlan sharded = plan_stages(true);
    return sharded.seconds < kRequiredTimeRatio * replicated.seconds ? sharded : replicated;
  }
  // Without recomputation, the memory that sharding frees has no use, so only the update changes.
  const ComputeCostModel cost_model(config, footprint, machine);
  double seconds = 0;
  for (int64_t stage = 0; stage < config.stage_count(); ++stage) {
    const StageEstimator estimator{config,     footprint, machine,
                                   cost_model, stage,     /*shard_optimizer=*/true};
    seconds += estimator.SimulateStepTime(layouts[stage]).seconds * config.curriculum.steps[stage];
  }
  replicated.plan.shard_optimizer = seconds < kRequiredTimeRatio * replicated.seconds;
  return replicated;
}

}  // namespace

void ValidateTrainSettings(const Config& config, const ModelFootprint& footprint) {
  if (std::ranges::contains(config.train.freeze_backbone.values, true) &&
      footprint.memory_gradient_bytes == 0) {
    throw UserError(
        "train.freeze_backbone = true trains the memory's weights, but model.memory.kind = {} has "
        "none; set train.freeze_backbone=false",
        config.model.memory.kind);
  }
  if (config.dist.schedule == PipelineSchedule::kWavefront && !footprint.is_layerwise) {
    throw UserError(
        "dist.schedule = wavefront needs a memory that each layer carries by itself: armt, xl, "
        "camelot, gated_deltanet or titans");
  }
  if (config.dist.shard_weights != true) return;
  if (config.model.tuning.kind != TuningKind::kFull) {
    throw UserError(
        "dist.shard_weights = true shards trainable layers, but model.tuning.kind = {} freezes "
        "them; set dist.shard_weights=auto",
        GetEnumName(config.model.tuning.kind));
  }
  if (config.dist.shard_optimizer == false) {
    throw UserError(
        "dist.shard_weights = true also shards the optimizer, but dist.shard_optimizer is false; "
        "set dist.shard_optimizer=auto");
  }
}

RunPlan PlanRun(const Config& config, const ModelFootprint& footprint,
                const MachineProfile& machine, std::span<const ModelAlternative> alternatives) {
  ValidateTrainSettings(config, footprint);
  RequireTrainingFits(config, footprint, machine, alternatives);
  const auto plan_sharded = [&] {
    return PlanStages(config, footprint, machine, /*shard_optimizer=*/true, /*shard_weights=*/true);
  };
  const bool can_shard = CanShardWeights(config, footprint, machine);
  if (can_shard && config.dist.shard_weights == true) return plan_sharded().plan;
  const TimedPlan replicated = PlanWithReplicatedWeights(config, footprint, machine);
  if (!can_shard || std::isfinite(replicated.seconds)) return replicated.plan;
  const TimedPlan sharded = plan_sharded();
  return sharded.peak_bytes < replicated.peak_bytes ? sharded.plan : replicated.plan;
}

bool FitsInMemory(const RunPlan& plan, const Config& config, const ModelFootprint& footprint,
                  const MachineProfile& machine) {
  const ComputeCostModel cost_model(config, footprint, machine);
  for (int64_t stage = 0; const ParallelLayout& layout : plan.layouts) {
    const StageEstimator estimator{
        config, footprint, machine, cost_model, stage++, plan.shard_optimizer, plan.shard_weights};
    if (estimator.EstimatePeakBytes(layout) > machine.memory_bytes ||
        estimator.EstimatePinnedBytes(layout) > machine.pinned_memory_bytes)
      return false;
  }
  return true;
}

RunResources GetRunResources(const RunPlan& plan, const Config& config,
                             const ModelFootprint& footprint, const MachineProfile& machine) {
  const ComputeCostModel cost_model(config, footprint, machine);
  RunResources resources;
  for (int64_t stage = 0; const ParallelLayout& layout : plan.layouts) {
    const StageEstimator estimator{
        config, footprint, machine, cost_model, stage++, plan.shard_optimizer, plan.shard_weights};
    resources.policies.push_back(estimator.MakeExecutionPolicy(layout));
    resources.resident_bytes =
        std::max(resources.resident_bytes, estimator.EstimateResidentBytes(layout));
  }
  return resources;
}

int64_t ChooseEvalBatchSize(const Config& config, const ModelFootprint& footprint,
                            const MachineProfile& machine, double resident_bytes) {
  if (resident_bytes == 0) {
    RequireInferenceFits(footprint, machine, /*alternatives=*/{});
    resident_bytes = footprint.inference_weight_bytes;
  }
  if (config.eval.batch != kAuto) return *config.eval.batch;
  const double free_bytes = machine.memory_bytes - machine.base_bytes - resident_bytes;
  // Two thirds are left for evaluation's CUDA graphs and for fragmentation.
  return static_cast<int64_t>(std::clamp<double>(free_bytes / GetEvalSampleBytes(footprint) / 3, 1,
                                                 GetMaxUsefulBatchSize(footprint, machine.is_gpu)));
}

}  // namespace baton
