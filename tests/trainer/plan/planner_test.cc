#include "trainer/plan/planner.h"
#include "trainer/plan/rank_load.h"

#include <gmock/gmock.h>

#include <format>

#include "base/random.h"
#include "tests/support/files.h"
#include "tests/trainer/make_config.h"

namespace baton {
namespace {

using test::MakeConfig;

// Returns approximately GPT-2's footprint in bf16, with RMT or ARMT memory.
ModelFootprint MakeGpt2Footprint(bool is_armt) {
  return {.layer_count = 12,
          .row_count = 544,
          .forward_flops = 90e9,
          .weight_gradient_flops = 85e9,
          .activation_bytes = 120e6,
          .deferred_bytes = 150e6,
          .scratch_bytes = 20e6,
          .hidden_bytes = 1.7e6,
          .state_bytes = is_armt ? 14e6 : 49e3,
          .kv_cache_bytes = 20e6,
          .max_label_count = 512,
          .label_flops = 13e6,
          .label_bytes = 17e3,
          .logit_flops = 77e6,
          .logit_bytes = 200e3,
          .logit_gradient_bytes = 100e3,
          .logit_chunk_rows = 2624,
          .weight_bytes = 750e6,
          .block_weight_bytes = 170e6,
          .gradient_bytes = 500e6,
          .muon_matrix_bytes = 340e6,
          .muon_flops = 1.5e12,
          .inference_weight_bytes = 410e6,
          .shardable_weight_bytes = 510e6,
          .shardable_gradient_bytes = 340e6,
          .is_layerwise = is_armt,
          .is_bf16 = true};
}

RunPlan PlanWithSettings(int world_size, std::vector<std::string> settings, bool is_armt = false) {
  settings.insert(settings.begin(),
                  {"curriculum.mixed=false", "curriculum.segments=32", "dist.profile=h100"});
  const Config config = MakeConfig(settings);
  return PlanRun(config, MakeGpt2Footprint(is_armt),
                 MakeMachineProfile(config, {.world_size = world_size}, true));
}

TEST(Planner, PrefersDataParallelismWithoutRecomputation) {
  const ParallelLayout layout = PlanWithSettings(8, {}).layouts[0];
  EXPECT_EQ(std::tuple(layout.pipeline_size, layout.micro_batch_size, layout.should_recompute),
            std::tuple(1, 8, false));
  EXPECT_EQ(
      PlanWithSettings(8, {"dist.pipeline=4", "curriculum.segments=1"}).layouts[0].pipeline_size,
      1);
}

TEST(Planner, PipelinesSmallBatches) {
  const ParallelLayout armt_layout =
      PlanWithSettings(8, {"train.batch=1", "curriculum.segments=1024", "cuda_graphs=false"}, true)
          .layouts[0];
  EXPECT_EQ(
      std::tuple(armt_layout.pipeline_size, armt_layout.schedule, armt_layout.should_recompute),
      std::tuple(8, PipelineSchedule::kWavefront, false));
  // RMT's segments run serially, so for one sample more ranks can only save the recomputation.
  const ParallelLayout rmt_layout =
      PlanWithSettings(8, {"train.batch=1", "curriculum.segments=2048"}).layouts[0];
  EXPECT_GT(rmt_layout.pipeline_size, 1);
  EXPECT_EQ(PlanWithSettings(1, {"train.batch=1", "curriculum.segments=256"}, true)
                .layouts[0]
                .strip_length,
            8);
  EXPECT_USER_ERROR(PlanWithSettings(8, {"dist.schedule=wavefront"}), "each layer carries");
}

TEST(Planner, SavesALargeStateAtIntervals) {
  const std::vector<std::string> low_memory_settings = {"curriculum.segments=1024",
                                                        "train.replay=true", "cuda_graphs=false"};
  EXPECT_EQ(PlanWithSettings(1, low_memory_settings, false).layouts[0].recompute_interval, 1);
  EXPECT_EQ(PlanWithSettings(1, low_memory_settings, true).layouts[0].recompute_interval,
            10);  // sqrt(1024 x 14 / 120)
}

TEST(Planner, ShardsTheOptimizerIfFasterOrRequiredToFit) {
  EXPECT_FALSE(PlanWithSettings(8, {}).shard_optimizer);
  EXPECT_TRUE(
      PlanWithSettings(8, {"train.optimizer=muon", "curriculum.segments=1"}).shard_optimizer);
  EXPECT_TRUE(PlanWithSettings(8, {"dist.memory_gib=3.4"}).shard_optimizer);
}

TEST(Planner, OutOfMemoryErrorSuggestsAlternatives) {
  const std::vector<std::string> fixed_settings = {"curriculum.segments=1024", "train.replay=false",
                                                   "train.batch=1", "cuda_graphs=false"};
  for (const char* suggestion :
       {"on auto, for instance pipeline 1", "2 ranks", "stages of up to 6"}) {
    EXPECT_USER_ERROR(PlanWithSettings(1, fixed_settings), suggestion);
  }
  EXPECT_USER_ERROR(PlanWithSettings(1, {"dist.memory_gib=1"}), "a smaller model");
}

TEST(Planner, ShardsTheWeightsOnlyIfNothingElseFits) {
  const RunPlan unsharded = PlanWithSettings(8, {"dist.memory_gib=3"});
  EXPECT_FALSE(unsharded.shard_weights);
  EXPECT_TRUE(unsharded.shard_optimizer);
  const RunPlan sharded = PlanWithSettings(8, {"dist.memory_gib=2.5"});
  EXPECT_TRUE(sharded.shard_weights && sharded.shard_optimizer);
  EXPECT_USER_ERROR(PlanWithSettings(8, {"dist.memory_gib=2.5", "dist.shard_weights=false"}),
                    ", sharded weights");
}

TEST(Planner, ValidatesExplicitWeightSharding) {
  EXPECT_TRUE(PlanWithSettings(2, {"dist.shard_weights=true"}).shard_weights);
  EXPECT_FALSE(PlanWithSettings(1, {"dist.shard_weights=true"}).shard_weights);
  EXPECT_USER_ERROR(PlanWithSettings(2, {"dist.shard_weights=true", "model.tuning.kind=lora"}),
                    "model.tuning.kind = lora");
  EXPECT_USER_ERROR(PlanWithSettings(2, {"dist.shard_weights=true", "dist.shard_optimizer=false"}),
                    "dist.shard_optimizer is false");
}

TEST(Planner, ShardedWavefrontHidesASlowLinkWithoutAPipeline) {
  const ParallelLayout layout =
      PlanWithSettings(8, {"dist.shard_weights=true", "dist.link_gb_per_s=20", "dist.pipeline=1"},
                       true)
          .layouts[0];
  EXPECT_EQ(std::tuple(layout.pipeline_size, layout.schedule, layout.strip_length),
            std::tuple(1, PipelineSchedule::kWavefront, 1));
}

TEST(Planner, RecomputesLayersOnlyIfNothingElseFits) {
  const auto plan_layout = [](const char* memory_setting, const char* replay_setting) {
    return PlanWithSettings(1, {"train.micro_batch=32", memory_setting, replay_setting}).layouts[0];
  };
  EXPECT_FALSE(plan_layout("dist.memory_gib=9", "train.replay=auto").should_recompute_layers);
  EXPECT_TRUE(plan_layout("dist.memory_gib=6", "train.replay=auto").should_recompute_layers);
  // 32 segments' layer inputs would fit.
  EXPECT_USER_ERROR(plan_layout("dist.memory_gib=40", "train.replay=false"), "What would fit");
  EXPECT_THAT(DescribeLayout(plan_layout("dist.memory_gib=40", "train.replay_layers=true")),
              testing::EndsWith("1f1b, replay by layer"));
}

TEST(Planner, LayerCellsExcludeGraphsAndGathering) {
  const ModelFootprint footprint = MakeGpt2Footprint(false);
  const Config config =
      MakeConfig({"dist.profile=h100", "cuda_graphs=true", "curriculum.segments=32"});
  const MachineProfile machine = MakeMachineProfile(config, {.world_size = 2}, true);
  const auto get_policy = [&](const RunPlan& plan) {
    const ExecutionPolicy policy = GetRunResources(plan, config, footprint, machine).policies[0];
    return std::tuple(policy.cuda_graphs.has_value(), policy.gather_capacity > 0,
                      policy.offloads_inputs);
  };
  EXPECT_EQ(get_policy({.layouts = {{}}}), std::tuple(true, true, false));
  EXPECT_EQ(get_policy({.layouts = {{}}, .shard_optimizer = true, .shard_weights = true}),
            std::tuple(false, false, false));
  EXPECT_EQ(
      get_policy({.layouts = {{.should_recompute_layers = true, .should_offload_inputs = true}}}),
      std::tuple(false, false, true));
}

TEST(Planner, OffloadsOnlyOnAGpuWhoseHostHasTheMemory) {
  // 4,096 states of 14 MB are pinned as 12 blocks of 2 MiB each: 96 GiB.
  const auto plan_layout = [](const char* offload_setting, bool is_gpu, double host_gib) {
    const Config config = MakeConfig(
        {"curriculum.segments=4096", "curriculum.mixed=false", "train.batch=1", "cuda_graphs=false",
         "train.replay_layers=false", "dist.memory_gib=5", offload_setting});
    const HardwareInfo hardware{.is_gpu = is_gpu, .host_memory_bytes = host_gib * 0x1p30};
    return PlanRun(config, MakeGpt2Footprint(true), MakeMachineProfile(config, hardware, true))
        .layouts[0];
  };
  EXPECT_TRUE(plan_layout("train.offload=auto", true, 200).should_offload_inputs);
  EXPECT_EQ(plan_layout("train.offload=auto", true, 200).recompute_interval, 1);
  EXPECT_EQ(plan_layout("train.offload=auto", true, 180).recompute_interval, 2);
  EXPECT_USER_ERROR(plan_layout("train.offload=auto", true, 1), "What would fit");
  EXPECT_USER_ERROR(plan_layout("train.offload=false", true, 200), "What would fit");
  EXPECT_USER_ERROR(
      plan_layout("train={offload: true, replay: false, replay_layers: true}", true, 180),
      "would pin");
  EXPECT_USER_ERROR(plan_layout("train.offload=true", false, 200), "What would fit");
  EXPECT_FALSE(PlanWithSettings(1, {}, true).layouts[0].should_offload_inputs);
}

struct Estimate {
  double seconds, bytes, resident_bytes;
};

// Estimates a step of one micro-batch of 32 full segments on one H100.
Estimate EstimateStep(const ModelFootprint& footprint, std::vector<std::string> settings,
                      int64_t stage = 0) {
  settings.insert(settings.begin(),
                  {"curriculum.mixed=false", "curriculum.segments=32", "data.margin=8",
                   "train.batch=4", "cuda_graphs=false", "dist.profile=h100"});
  const Config config = MakeConfig(settings);
  const MachineProfile machine = MakeMachineProfile(config, {}, true);
  const ComputeCostModel cost_model(config, footprint, machine);
  const StageEstimator estimator{config,     footprint, machine,
                                 cost_model, stage,     /*shard_optimizer=*/false};
  const ParallelLayout layout{.micro_batch_size = static_cast<int>(config.train.batch)};
  return {estimator.SimulateStepTime(layout).seconds, estimator.EstimatePeakBytes(layout),
          estimator.EstimateResidentBytes(layout)};
}

TEST(Planner, AWavefrontHoldsEveryBpttWindowOfText) {
  const ModelFootprint footprint = MakeGpt2Footprint(true);
  const auto count_pending_segments = [&](const char* tasks) {
    const Config config =
        MakeConfig({"curriculum.segments=32", "train.bptt=2", "dist.profile=h100", tasks});
    const MachineProfile machine = MakeMachineProfile(config, {.world_size = 2}, true);
    const ComputeCostModel cost_model(config, footprint, machine);
    const StageEstimator estimator{config, footprint, machine, cost_model, 0, false};
    const ParallelLayout layout{.pipeline_size = 2, .schedule = PipelineSchedule::kWavefront};
    return ComputeRankLoad(estimator, layout).pending_segment_count;
  };
  EXPECT_EQ(count_pending_segments("data.tasks=qa1"), 4);
  EXPECT_EQ(count_pending_segments("data.tasks=text"), 16);
}

TEST(Planner, CountsTheLogitsOfText) {
  const ModelFootprint footprint = MakeGpt2Footprint(false);
  const auto get_increase = [&](const char* batch) {
    const Estimate answers = EstimateStep(footprint, {batch});
    const Estimate text = EstimateStep(footprint, {batch, "data.tasks=text"});
    return Estimate{text.seconds - answers.seconds, text.bytes - answers.bytes};
  };
  // 2,048 rows fit one chunk, and no segment saves its logits.
  EXPECT_NEAR(get_increase("train.batch=4").bytes - 32 * 2048 * footprint.label_bytes, 2048 * 300e3,
              100e6);
  // 32,768 rows don't: one chunk is held at a time. The head has three GEMMs.
  const double label_count = 32 * 32768;
  const Estimate chunked = get_increase("train.batch=64");
  EXPECT_NEAR(chunked.bytes - label_count * footprint.label_bytes, 2624 * 300e3, 100e6);
  const double flops =
      MakeMachineProfile(MakeConfig({"dist.profile=h100"}), {}, true).gemm_flops_per_second;
  EXPECT_GT(chunked.seconds, 3 * label_count * footprint.logit_flops / flops);

  const std::vector<std::string> stages = {"data.tasks=qa1,text", "curriculum.segments=32,32",
                                           "curriculum.tasks=[qa1, text]"};
  EXPECT_EQ(EstimateStep(footprint, stages, 0).bytes, EstimateStep(footprint, {}).bytes);
  EXPECT_EQ(EstimateStep(footprint, stages, 1).bytes,
            EstimateStep(footprint, {"data.tasks=text"}).bytes);
}

TEST(Planner, TextTrainsEverySegmentRegardlessOfStateAndBptt) {
  const double recurrent_seconds =
      EstimateStep(MakeGpt2Footprint(false), {"data.tasks=text"}).seconds;
  ModelFootprint stateless = MakeGpt2Footprint(false);
  stateless.state_bytes = 0;
  stateless.has_recurrent_gradient = false;
  EXPECT_NEAR(EstimateStep(stateless, {"data.tasks=text"}).seconds / recurrent_seconds, 1, 0.01);
  EXPECT_NEAR(EstimateStep(MakeGpt2Footprint(false), {"data.tasks=text", "train.bptt=2"}).seconds /
                  recurrent_seconds,
              1, 0.01);
  EXPECT_LT(EstimateStep(stateless, {}).seconds / recurrent_seconds, 0.1);
}

TEST(Planner, EvalBatchSizeAccountsForResidentTrainingMemory) {
  const ModelFootprint footprint = MakeGpt2Footprint(false);
  const double resident_bytes = EstimateStep(footprint, {}).resident_bytes;
  EXPECT_EQ(resident_bytes, footprint.weight_bytes + 3 * footprint.gradient_bytes);
  EXPECT_GT(EstimateStep(footprint, {"cuda_graphs=true"}).resident_bytes,
            resident_bytes + 32 * 4 * footprint.activation_bytes);

  const Config config = MakeConfig({"dist.profile=h100", "dist.memory_gib=4"});
  const MachineProfile machine = MakeMachineProfile(config, {}, true);
  const auto get_total_bytes = [&](int64_t batch) {
    return machine.base_bytes + resident_bytes +
           batch * (footprint.scratch_bytes + footprint.kv_cache_bytes);
  };
  EXPECT_GT(get_total_bytes(ChooseEvalBatchSize(config, footprint, machine)), machine.memory_bytes);
  const int64_t batch = ChooseEvalBatchSize(config, footprint, machine, resident_bytes);
  EXPECT_GT(batch, 1);
  EXPECT_LT(get_total_bytes(batch), machine.memory_bytes);
}

TEST(Planner, DropsCudaGraphsBeforeItRecomputes) {
  const std::vector<std::string> settings = {"train.batch=8", "train.micro_batch=8",
                                             "model.dropout=0.1"};
  EXPECT_TRUE(PlanWithSettings(1, settings).layouts[0].allows_cuda_graphs);
  const ModelFootprint footprint = MakeGpt2Footprint(false);
  const double eager_bytes = EstimateStep(footprint, {"train.batch=16"}).bytes;
  EXPECT_GT(EstimateStep(footprint, {"train.batch=16", "cuda_graphs=true"}).bytes,
            1.1 * eager_bytes);
  const ParallelLayout layout =
      PlanWithSettings(1, {"train.batch=16", "train.micro_batch=16",
                           std::format("dist.memory_gib={:.1f}", 1.01 * eager_bytes / 0x1p30)})
          .layouts[0];
  EXPECT_EQ(std::tuple(layout.allows_cuda_graphs, layout.should_recompute),
            std::tuple(false, false));
}

TEST(Planner, RandomJobsFitWithMinimalRecomputation) {
  int recompute_count = 0;
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(DeriveSeed(seed));
    const Config config =
        MakeConfig({"dist.profile=h100", std::format("train.batch={}", rng.NextInt(1, 40)),
                    std::format("curriculum.segments={}", rng.NextInt(1, 200)),
                    std::format("curriculum.mixed={}", rng.NextIndex(2)),
                    std::format("train.bptt={}", seed % 3 == 0 ? "3" : "full"),
                    std::format("data.tasks={}", seed % 5 == 0   ? "text"
                                                 : seed % 5 == 1 ? "qa1,text"
                                                                 : "qa1"),
                    std::format("dist.memory_gib={}", rng.NextInt(6, 30)),
                    std::format("dist.shard_weights={}", seed % 7 == 0 ? "true" : "auto"),
                    std::format("train.replay_layers={}", seed % 11 == 0 ? "true" : "auto")});
    const ModelFootprint footprint = MakeGpt2Footprint(seed % 2 == 0);
    const MachineProfile machine =
        MakeMachineProfile(config, {.world_size = static_cast<int>(rng.NextInt(1, 12))}, true);
    const ComputeCostModel cost_model(config, footprint, machine);
    const RunPlan plan = PlanRun(config, footprint, machine);
    const StageEstimator estimator{config,
                                   footprint,
                                   machine,
                                   cost_model,
                                   /*stage=*/0,
                                   plan.shard_optimizer,
                                   plan.shard_weights};
    ParallelLayout layout = plan.layouts[0];
    EXPECT_LE(estimator.EstimatePeakBytes(layout), machine.budget_bytes);
    const StepTime time = estimator.SimulateStepTime(layout);
    EXPECT_LE(estimator.EstimateMinStepSeconds(layout), time.seconds);
    EXPECT_TRUE(time.idle_fraction >= 0 && time.idle_fraction < 1);
    if (!layout.should_recompute) continue;
    ++recompute_count;
    ++layout.max_live_segments;
    EXPECT_GT(estimator.EstimatePeakBytes(layout), machine.budget_bytes);
  }
  EXPECT_GT(recompute_count, 10);
}

}  // namespace
}  // namespace baton
