#include "trainer/optim/learning_rate_schedule.h"

#include <gmock/gmock.h>

#include <utility>
#include <vector>

#include "base/random.h"
#include "tests/trainer/make_config.h"

namespace baton {
namespace {

using test::MakeConfig;

TEST(LearningRateSchedule, AutoWarmupCountsOptimizerUpdates) {
  EXPECT_DOUBLE_EQ(ComputeLearningRate(Config(), {.stage_step = 49, .update_count = 49}), 5e-4);
  EXPECT_DOUBLE_EQ(ComputeLearningRate(Config(), {.stage = 1, .update_count = 250}), 1e-3);
  EXPECT_DOUBLE_EQ(ComputeLearningRate(MakeConfig({"train.restart_optimizer=true"}), {.stage = 1}),
                   1e-5);
}

TEST(LearningRateSchedule, WarmsUpStaysConstantAndDecays) {
  const Config config =
      MakeConfig({"curriculum.segments=1,2", "curriculum.steps=10", "train.lr=[1,2]",
                  "train.warmup=0.2", "train.decay=0.4", "train.decay_to=0.2"});
  std::vector<double> learning_rates(10);
  for (int64_t step = 0; step < 10; ++step) {
    learning_rates[step] = ComputeLearningRate(config, {.stage = 1, .stage_step = step});
  }
  EXPECT_THAT(learning_rates,
              testing::Pointwise(testing::DoubleNear(1e-12),
                                 {1.0, 2.0, 2.0, 2.0, 2.0, 2.0, 1.6, 1.2, 0.8, 0.4}));
}

TEST(LearningRateSchedule, AutoLearningRateIsLowerForPretrainedModels) {
  EXPECT_EQ(ComputeLearningRate(MakeConfig({}), {.stage_step = 1000, .update_count = 1000}), 1e-3);
  EXPECT_EQ(ComputeLearningRate(MakeConfig({"model.pretrained=gpt2"}),
                                {.stage_step = 1000, .update_count = 1000}),
            1e-5);
}

TEST(LearningRateSchedule, TheMemoryHasItsOwnPeak) {
  const Config config = MakeConfig({"curriculum.segments=1,2", "curriculum.steps=10", "train.lr=2",
                                    "train.memory_lr=[6,auto]", "train.warmup=0.2"});
  const StepSettings first = MakeStepSettings(config, {});
  EXPECT_EQ(first.backbone, (UpdateSettings{1, 1}));
  EXPECT_EQ(first.classifier_head, (UpdateSettings{1, 1}));
  EXPECT_EQ(first.memory, (UpdateSettings{3, 1}));
  EXPECT_EQ(MakeStepSettings(config, {.stage = 1, .update_count = 10}).memory,
            (UpdateSettings{1, 11}));
}

TEST(LearningRateSchedule, AnUnfrozenBackboneCountsItsOwnUpdatesAndWarmsUp) {
  const Config config = MakeConfig({"curriculum.segments=1,2", "curriculum.steps=[20,40]",
                                    "train.lr=2", "train.freeze_backbone=[true,false]"});
  EXPECT_EQ(MakeStepSettings(config, {}).backbone, std::nullopt);
  // The warm-up is a tenth of the second stage.
  const StepSettings settings = MakeStepSettings(
      config, {.stage = 1, .stage_step = 1, .update_count = 21, .frozen_update_count = 20});
  EXPECT_EQ(settings.backbone, (UpdateSettings{1, 2}));
  EXPECT_EQ(settings.classifier_head, (UpdateSettings{2, 22}));
  EXPECT_EQ(settings.memory, (UpdateSettings{2, 22}));
}

TEST(LearningRateSchedule, IsUnimodalAndBoundedByThePeak) {
  Rng rng(1);
  for (int trial = 0; trial < 500; ++trial) {
    Config config;
    config.curriculum.steps = {{rng.NextInt(1, 40)}};
    config.train = {.lr = {{1}},
                    .warmup = {{rng.NextIndex(5) / 4.0}},
                    .decay = {{rng.NextIndex(5) / 4.0}},
                    .decay_to = rng.NextDouble()};
    double previous = 0;
    bool has_decayed = false;
    for (int64_t step = 0; step < config.curriculum.steps[0]; ++step) {
      const double learning_rate = ComputeLearningRate(config, {.stage_step = step});
      ASSERT_TRUE(learning_rate > 0 && learning_rate <= 1 &&
                  (!has_decayed || learning_rate <= previous))
          << trial;
      has_decayed |= learning_rate < std::exchange(previous, learning_rate);
    }
  }
}

}  // namespace
}  // namespace baton
