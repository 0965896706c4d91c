// Stage promotion and the choice of the best step.
#include "trainer/setup/curriculum.h"

#include <gmock/gmock.h>

#include "tests/trainer/make_config.h"

namespace baton {
namespace {

using test::MakeConfig;

TEST(Curriculum, PromotionRequiresEveryTaskToReachTheThreshold) {
  const Config config =
      MakeConfig({"curriculum.segments=1,2", "curriculum.steps=10", "curriculum.promote_at=0.9"});
  TrainingProgress progress{.step = 5, .stage_step = 5};
  EXPECT_FALSE(IsStageFinished(config, progress));
  progress.RecordValidation({{"qa1", 1}, {"qa2", 0.89}, {"qa4", 1}});
  EXPECT_FALSE(IsStageFinished(config, progress));
  ++progress.step;
  progress.RecordValidation({{"qa1", 0.9}, {"qa2", 0.9}, {"qa4", 0.9}});
  EXPECT_TRUE(IsPromoted(config, progress));
  EXPECT_FALSE(IsRunFinished(config, progress));
  EXPECT_EQ(progress.best_step, 5);

  progress.AdvanceStage();
  EXPECT_FALSE(IsStageFinished(config, progress));
  progress.stage_step = 10;
  EXPECT_FALSE(IsPromoted(config, progress));
  EXPECT_TRUE(IsRunFinished(config, progress));
}

TEST(Curriculum, BestStepIgnoresNonFiniteLogitsAndTiesAfterDivergence) {
  TrainingProgress progress{.step = 1};
  progress.RecordTrainingLoss(6.5);
  progress.RecordValidation({{"qa1", 0}});
  progress.step = 2;
  progress.RecordValidation({{"qa1", 0}}, {}, /*is_finite=*/false);
  EXPECT_EQ(progress.best_step, 1);
  for (; progress.step < 9; ++progress.step) progress.RecordTrainingLoss(41);
  progress.RecordValidation({{"qa1", 0}});
  EXPECT_TRUE(progress.HasDiverged());
  EXPECT_EQ(progress.best_step, 1);
}

TEST(Curriculum, TooFewSamplesPreventPromotion) {
  TrainingProgress progress{.accuracy = {{"records", 1}}};
  EXPECT_TRUE(IsPromoted(Config(), progress));
  progress.has_few_samples = true;
  EXPECT_FALSE(IsPromoted(Config(), progress));
}

TEST(Curriculum, RemainingStepsStayPositiveAfterSkippedSteps) {
  EXPECT_EQ(EstimateRemainingSteps(Config(),
                                   {.stage = 6, .stage_step = 5003, .consecutive_skip_count = 4}),
            1);
}

}  // namespace
}  // namespace baton
