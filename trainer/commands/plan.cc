#include "trainer/commands/plan.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>
#include <print>
#include <thread>

#include "base/arithmetic.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/strings.h"
#include "trainer/commands/calibrate.h"
#include "trainer/plan/planner.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"
#include "trainer/ui/stopwatch.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

// Like MakeModelSetup(), but needs no weights: a frozen backbone may be given by its shape alone.
ModelSetup MakeSetupWithoutWeights(const Config& requested) {
  Config config = requested;
  if (config.model.pretrained.empty()) config.model.tuning.kind = TuningKind::kFull;
  // Its default depends on the weights' names, and it changes no estimate.
  if (!config.explicit_keys.contains("model.memory.rescale"))
    config.model.memory.rescales_memory = false;
  ModelSetup model_setup = MakeModelSetup(config);
  if (config.model.pretrained.empty()) model_setup.config.model.tuning = requested.model.tuning;
  return model_setup;
}

// Returns the hardware that each of `world_size` ranks would have. They are assumed to share hosts
// like this one, with a GPU or at least one core each.
HardwareInfo ScaleToWorldSize(HardwareInfo hardware, int world_size) {
  hardware.world_size = world_size;
  if (hardware.is_gpu) {
    hardware.host_memory_bytes /= std::min(static_cast<int>(at::getNumGPUs()), world_size);
    return hardware;
  }
  const auto core_count = static_cast<int>(std::thread::hardware_concurrency());
  if (GetEnvironmentVariable("OMP_NUM_THREADS").empty())
    hardware.thread_count = std::max(hardware.thread_count / world_size, 1);
  hardware.memory_bytes /= std::clamp(core_count / hardware.thread_count, 1, world_size);
  return hardware;
}

// Returns the time of all validations of the estimator's stage.
double EstimateValidationSeconds(const StageEstimator& estimator, int64_t eval_batch_size) {
  const int64_t stage = estimator.stage;
  const auto& curriculum = estimator.config.curriculum;
  const TaskMix& stage_tasks = curriculum.tasks[stage];
  const int64_t sample_count =
      CeilDivide(curriculum.validate_samples *
                     std::ssize(stage_tasks.empty() ? estimator.config.data.tasks : stage_tasks),
                 estimator.machine.world_size);
  const int64_t batch_size = std::min(sample_count, eval_batch_size);
  ExecutionPolicy policy;
  if (!estimator.shard_weights && ShouldUseCudaGraphs(estimator.config, estimator.footprint,
                                                      estimator.machine.is_gpu, batch_size))
    policy.cuda_graphs = CudaGraphLimits();
  const PassTimes times = estimator.cost_model.EstimatePassTimes(
      batch_size, estimator.label_fraction, /*strip_length=*/1, policy);
  // Validation runs only one of the head's three GEMMs.
  double segment_seconds = times.forward_seconds - times.loss_seconds * 2 / 3;
  if (estimator.shard_weights) {
    segment_seconds =
        std::max(segment_seconds,
                 estimator.footprint.layer_count *
                     estimator.EstimateCollectiveSeconds(estimator.footprint.layer_weight_bytes()));
  }
  return CeilDivide(curriculum.steps[stage], curriculum.validate_every[stage]) * segment_seconds *
         sample_count / batch_size *
         (estimator.footprint.state_bytes > 0 || estimator.label_fraction > 0
              ? estimator.segment_count
              : 1);
}

// Returns one line of `baton plan --json`.
Json PredictStage(const StageEstimator& estimator, const ParallelLayout& layout,
                  int64_t eval_batch_size) {
  const StepTime step_time = estimator.SimulateStepTime(layout);
  const int64_t step_count = estimator.config.curriculum.steps[estimator.stage];
  // Excludes the CUDA context, as `baton bench` does.
  const double bytes = estimator.EstimatePeakBytes(layout) -
                       (estimator.machine.is_gpu ? estimator.machine.base_bytes : 0);
  const ModelStateBytes state_bytes = estimator.EstimateModelStateBytes();
  const auto convert_to_mib = [](double size_bytes) { return std::llround(size_bytes / 0x1p20); };
  return {
      {"stage", estimator.stage + 1},
      {"segments", estimator.segment_count},
      {"pipeline", layout.pipeline_size},
      {"replicas", estimator.machine.world_size / layout.pipeline_size},
      {"ranks_left_over", estimator.machine.world_size % layout.pipeline_size},
      {"micro_batch", layout.micro_batch_size},
      {"schedule", GetEnumName(layout.schedule)},
      {"replay", layout.should_recompute},
      {"live_segments",
       layout.should_recompute ? Json(layout.max_live_segments * layout.strip_length) : Json()},
      {"state_interval",
       layout.should_recompute ? Json(layout.recompute_interval * layout.strip_length) : Json()},
      {"replay_layers", layout.should_recompute_layers},
      {"offload", layout.should_offload_inputs},
      {"shard_optimizer", estimator.shard_optimizer},
      {"shard_weights", estimator.shard_weights},
      {"peak_mib", convert_to_mib(bytes)},
      {"weights_mib", convert_to_mib(state_bytes.weight_bytes)},
      {"gradients_mib", convert_to_mib(state_bytes.gradient_bytes)},
      {"optimizer_mib", convert_to_mib(state_bytes.optimizer_bytes)},
      {"offloaded_mib", convert_to_mib(estimator.EstimatePinnedBytes(layout))},
      {"idle_share", step_time.idle_fraction},
      {"tokens_per_s", step_time.token_count / step_time.seconds},
      {"step_s", step_time.seconds},
      {"total_s",
       step_count * step_time.seconds + EstimateValidationSeconds(estimator, eval_batch_size)}};
}

std::string FormatGib(const Json& size_mib) {
  return std::format("{:.1f} GiB", size_mib.get<double>() / 1024);
}

// Returns a text such as "past 4, layers".
std::string FormatRecomputation(const Json& stage) {
  std::vector<std::string> parts;
  if (stage["replay"]) parts.push_back(std::format("past {}", stage["live_segments"].get<int>()));
  if (stage["replay_layers"]) parts.emplace_back("layers");
  return parts.empty() ? "no" : JoinStrings(parts, ", ");
}

std::string FormatTable(const std::vector<Json>& stages) {
  constexpr std::string_view kRowFormat =
      "{:>5} {:>8} {:>10} {:>5}  {:<11}  {:<14} {:>9} {:>9} {:>5} {:>11} {:>9}\n";
  std::string table = std::format(kRowFormat, "stage", "segments", "mesh", "micro", "schedule",
                                  "replay", "memory", "offload", "idle", "tokens/s", "time");
  double total_seconds = 0;
  for (const Json& stage : stages) {
    const auto get_number = [&](const char* key) { return stage[key].get<double>(); };
    const auto get_integer = [&](const char* key) { return stage[key].get<int64_t>(); };
    std::string mesh = std::format("{} x {}", get_integer("pipeline"), get_integer("replicas"));
    if (get_integer("ranks_left_over") > 0)
      mesh += std::format(" + {}", get_integer("ranks_left_over"));
    total_seconds += get_number("total_s");
    table += std::format(
        kRowFormat, get_integer("stage"), get_integer("segments"), mesh, get_integer("micro_batch"),
        stage["schedule"].get<std::string>(), FormatRecomputation(stage),
        FormatGib(stage["peak_mib"]), stage["offload"] ? FormatGib(stage["offloaded_mib"]) : "no",
        std::format("{:.0f}%", 100 * get_number("idle_share")),
        std::llround(get_number("tokens_per_s")), FormatDuration(get_number("total_s")));
  }
  const Json& first_stage = stages[0];
  const auto describe_memory = [&](const char* size_key, const char* sharding_key) {
    return FormatGib(first_stage[size_key]) + (first_stage[sharding_key] ? " (sharded)" : "");
  };
  return table + std::format(
                     "\nThe mesh is pipeline x replicas.\nOn each rank: weights {}, gradients {}, "
                     "optimizer state {}.\n{} in all, with "
                     "validation, if no stage ends early.\n",
                     describe_memory("weights_mib", "shard_weights"),
                     describe_memory("gradients_mib", "shard_weights"),
                     describe_memory("optimizer_mib", "shard_optimizer"),
                     FormatDuration(total_seconds));
}

}  // namespace

void RunPlanCommand(const World& world, const Config& requested, const PlanRequest& request) {
  const ModelSetup model_setup = MakeSetupWithoutWeights(requested);
  const Config& config = model_setup.config;
  if (world.size() > 1) throw UserError("run `baton plan` without mpirun, and give it --ranks");
  const bool should_calibrate = config.dist.profile == kAuto;
  Config local_config = config;
  if (!should_calibrate) local_config.device = DeviceKind::kCpu;
  if (config.dist.profile == ProfileKind::kH100 && config.precision == kAuto)
    local_config.precision = Precision::kBf16;
  const Runtime runtime(world, local_config);
  const HardwareInfo hardware = ScaleToWorldSize(runtime.hardware(), request.world_size);
  const MachineProfile machine =
      MakeMachineProfile(config, hardware, runtime.compute_type() == at::kBFloat16);
  const ModelFootprint footprint = ComputeFootprint(model_setup.spec(), runtime.precision(),
                                                    machine.is_gpu, config.model.dropout);
  const RunPlan plan = PlanRun(config, footprint, machine,
                               ListModelAlternatives(model_setup.spec(), runtime.precision(),
                                                     machine.is_gpu, config.model.dropout));

  ComputeCostModel cost_model(config, footprint, machine);
  Log("{} with {} and {:.1f} GiB each, in {}; times {}", FormatCount(machine.world_size, "rank"),
      machine.is_gpu ? "a GPU" : FormatCount(hardware.thread_count, "CPU thread"),
      machine.memory_bytes / 0x1p30, GetEnumName(runtime.precision()),
      should_calibrate
          ? "from a calibration here"
          : std::format("simulated from the profile {}", GetEnumName(*config.dist.profile)));
  if (should_calibrate) {
    at::set_num_threads(hardware.thread_count);
    runtime.WarnAboutSlowAttention(model_setup.backbone.head_dim, config.model.dropout);
    const int max_micro_batch_size =
        std::ranges::max(plan.layouts, {}, &ParallelLayout::micro_batch_size).micro_batch_size;
    CalibrateCostModel(model_setup, runtime, footprint, max_micro_batch_size, cost_model);
  }

  const int64_t eval_batch_size = ChooseEvalBatchSize(
      config, footprint, machine, GetRunResources(plan, config, footprint, machine).resident_bytes);
  std::vector<Json> stages;
  for (int64_t stage = 0; stage < config.stage_count(); ++stage) {
    const StageEstimator estimator{
        config, footprint, machine, cost_model, stage, plan.shard_optimizer, plan.shard_weights};
    stages.push_back(PredictStage(estimator, plan.layouts[stage], eval_batch_size));
    if (request.print_json) std::print("{}", FormatJsonLine(stages.back()));
  }
  if (!request.print_json) std::print("{}", FormatTable(stages));
}

}  // namespace baton
