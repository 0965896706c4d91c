// Plans for the shapes of real models, which are never allocated.
#include <gmock/gmock.h>

#include "model/model.h"
#include "tests/support/files.h"
#include "tests/trainer/make_config.h"
#include "trainer/plan/planner.h"
#include "trainer/plan/refusal.h"

namespace baton {
namespace {

constexpr BackboneShape kLlama8B = {32, 4096, 32, 8, 14336, 128256};
constexpr BackboneShape kLlama1B = {16, 2048, 32, 8, 8192, 128256};

// An ARMT that trains on text in segments of 1,024 tokens, on H100s.
struct Job {
  Job(const BackboneShape& shape, int world_size, std::vector<std::string> settings,
      Precision precision = Precision::kBf16) {
    settings.insert(settings.begin(),
                    {"dist.profile=h100", "model.memory.kind=armt", "model.segment=1024",
                     "data.tasks=text", "curriculum.segments=8", "curriculum.mixed=false"});
    config = test::MakeConfig(settings);
    ModelSpec spec{MakeArchitecture("llama", shape, 2048), config.model.memory,
                   config.segment_length(), config.model.tuning};
    spec.backbone.has_tied_head = shape.hidden_size != kLlama8B.hidden_size;
    footprint = ComputeFootprint(spec, precision, /*is_gpu=*/true);
    alternatives = ListModelAlternatives(spec, precision, /*is_gpu=*/true);
    machine = MakeMachineProfile(config, {.world_size = world_size}, footprint.is_bf16);
  }

  RunPlan Plan() const { return PlanRun(config, footprint, machine, alternatives); }

  double EstimateStepSeconds(int64_t stage) const {
    const ComputeCostModel cost_model(config, footprint, machine);
    return StageEstimator{config, footprint, machine, cost_model, stage, /*shard_optimizer=*/false}
        .SimulateStepTime({})
        .seconds;
  }

  bool FitsBudget(const RunPlan& plan) const {
    MachineProfile limited = machine;
    limited.memory_bytes = machine.budget_bytes;
    return FitsInMemory(plan, config, footprint, limited);
  }

  Config config;
  ModelFootprint footprint;
  std::vector<ModelAlternative> alternatives;
  MachineProfile machine;
};

TEST(LargeModels, Llama8BFitsOneDeviceWithLora) {
  const Job job(kLlama8B, 1, {"model.tuning.kind=lora", "dist.memory_gib=40"});
  EXPECT_TRUE(job.FitsBudget(job.Plan()));
  // Llama 3.1 8B has 8.03e9 weights, held in bf16. What trains has 6 bytes for each 4 of gradient.
  EXPECT_NEAR(job.footprint.weight_bytes - 1.5 * job.footprint.gradient_bytes, 2 * 8.03e9, 0.01e9);
}

TEST(LargeModels, Llama8BIsFullyTunedOnEightDevices) {
  const Job job(kLlama8B, 8, {});
  const RunPlan plan = job.Plan();
  EXPECT_TRUE(plan.shard_weights);
  EXPECT_TRUE(job.FitsBudget(plan));
}

TEST(LargeModels, Llama1BTrainsOnAMillionTokensWithExactGradients) {
  const Job job(kLlama1B, 8, {"train.batch=1", "curriculum.segments=1024"});
  const RunPlan plan = job.Plan();
  EXPECT_TRUE(job.FitsBudget(plan));
  EXPECT_FALSE(plan.shard_weights);
  EXPECT_EQ(GetEffectiveBptt(job.config, job.footprint, /*stage=*/0), std::nullopt);
  EXPECT_EQ(std::tuple(plan.layouts[0].pipeline_size, plan.layouts[0].schedule),
            std::tuple(8, PipelineSchedule::kWavefront));
}

TEST(LargeModels, AFrozenStageOmitsOneOfThreePasses) {
  const Job job(kLlama1B, 8, {"curriculum.segments=8,8", "train.freeze_backbone=[true,false]"});
  EXPECT_NEAR(job.EstimateStepSeconds(0) / job.EstimateStepSeconds(1), 0.72, 0.08);
  const RunResources resources =
      GetRunResources(job.Plan(), job.config, job.footprint, job.machine);
  EXPECT_TRUE(resources.policies[0].omits_backbone_gradient);
  EXPECT_FALSE(resources.policies[1].omits_backbone_gradient);
  EXPECT_USER_ERROR(Job(kLlama1B, 8, {"model.memory.kind=xl", "train.freeze_backbone=true"}).Plan(),
                    "model.memory.kind = xl has none");
}

TEST(LargeModels, AWindowAddsItsProjectionAndScores) {
  const ModelFootprint plain = Job(kLlama1B, 1, {}).footprint;
  const ModelFootprint windowed = Job(kLlama1B, 1, {"model.memory.window=true"}).footprint;
  // In each layer, 1,024 rows are projected to 2 x 512 features, and row i has about 1024 - i more
  // scores, each with 2 x 2,048 multiply-adds.
  const double expected_flops = 2.0 * 16 * (1024 * 2048 * 1024.0 + 1024 * 512 * 2 * 2048.0);
  EXPECT_NEAR(windowed.forward_flops - plain.forward_flops, expected_flops, 0.01 * expected_flops);
}

TEST(LargeModels, MuonsTemporariesAreBoundedByOneBatch) {
  // Two of the 16 matrices [2 x 8192, 2048], in fp32.
  EXPECT_EQ(Job(kLlama1B, 1, {}).footprint.muon_batch_bytes, 2.0 * 2 * 8192 * 2048 * 4);
}

TEST(LargeModels, CountsOnlyTheLayersWithAState) {
  const ModelFootprint footprint = Job(kLlama1B, 1, {"model.memory.layers=12-15"}).footprint;
  EXPECT_DOUBLE_EQ(footprint.state_layer_count, 4);
  EXPECT_DOUBLE_EQ(footprint.hooked_layer_fraction, 0.25);
}

TEST(LargeModels, RefusalSuggestsOnlyWhatFits) {
  const Job job(kLlama8B, 1, {"dist.memory_gib=40"}, Precision::kFp32);
  EXPECT_THAT([&] { job.Plan(); },
              testing::ThrowsMessage<UserError>(testing::EndsWith(
                  "What would fit:\n  8 ranks with that much memory each\n  precision=bf16 "
                  "model.tuning.kind=lora with a model.pretrained of this shape")));
  EXPECT_NO_THROW(Job(kLlama8B, 8, {"dist.memory_gib=40"}, Precision::kFp32).Plan());
}

TEST(LargeModels, InferenceNeedsNoMasterWeights) {
  const Job bf16_job(kLlama8B, 1, {"dist.memory_gib=24"});
  EXPECT_GT(ChooseEvalBatchSize(bf16_job.config, bf16_job.footprint, bf16_job.machine), 0);
  const Job job(kLlama8B, 1, {"dist.memory_gib=24"}, Precision::kFp32);
  EXPECT_USER_ERROR(RequireInferenceFits(job.footprint, job.machine, job.alternatives),
                    "What would fit:\n  precision=bf16\n");
}

}  // namespace
}  // namespace baton
