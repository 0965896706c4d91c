#include "dist/schedule/simulator.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <utility>

#include "tests/dist/schedule/test_cases.h"
#include "tests/dist/schedule/verifier.h"

namespace baton {
namespace {

using enum ActionKind;
using test::ActionCosts;
using test::MakeUniformPartition;
using test::VerificationResult;
using test::VerifyEvaluationSchedule;
using test::VerifyTrainingSchedule;
using testing::HasSubstr;

// Starts from a valid schedule for two ranks, which each test corrupts.
class InvalidScheduleTest : public testing::Test {
 protected:
  Action& FindAction(int rank, ActionKind kind, int micro_batch_index) {
    return *std::ranges::find_if(schedule_[rank], [&](const Action& action) {
      return action.kind == kind && action.cell.micro_batch_index == micro_batch_index;
    });
  }
  std::string GetError() const {
    return VerifyTrainingSchedule(partition_, options_, schedule_).error;
  }

  StepPartition partition_ = MakeUniformPartition(2, 3, 2);
  ScheduleOptions options_ = {.max_deferred_cells = 0};
  Schedule schedule_ = BuildTrainingSchedule(partition_, options_);
};

TEST_F(InvalidScheduleTest, DeadlocksIfBothRanksSendFirst) {
  std::swap(FindAction(1, kReceiveState, 2), FindAction(1, kSendGradient, 1));
  EXPECT_THAT(GetError(), HasSubstr("deadlock:\n  rank 0 at send-state m2"));
}

TEST_F(InvalidScheduleTest, SimulatorThrowsOnDeadlock) {
  const auto get_time = [&] {
    return SimulateSchedule(partition_, schedule_, [](const Action&) { return 1.0; }).total_time;
  };
  EXPECT_GT(get_time(), 0);
  std::swap(FindAction(1, kReceiveState, 2), FindAction(1, kSendGradient, 1));
  EXPECT_THAT(get_time, testing::ThrowsMessage<std::logic_error>(HasSubstr("deadlock")));
}

TEST_F(InvalidScheduleTest, RejectsReorderedMessages) {
  std::swap(FindAction(1, kReceiveState, 0), FindAction(1, kReceiveState, 1));
  std::swap(FindAction(1, kForward, 0), FindAction(1, kReceiveState, 0));
  EXPECT_THAT(GetError(), HasSubstr("mismatch"));
}

TEST_F(InvalidScheduleTest, RejectsSendBeforeForward) {
  std::swap(FindAction(0, kForward, 0), FindAction(0, kSendState, 0));
  EXPECT_THAT(GetError(), HasSubstr("nothing to send"));
}

TEST_F(InvalidScheduleTest, RejectsBackwardBeforeReceive) {
  std::swap(FindAction(0, kReceiveGradient, 0), FindAction(0, kInputGradient, 0));
  EXPECT_THAT(GetError(), HasSubstr("the gradient has not arrived"));
}

TEST_F(InvalidScheduleTest, RejectsIgnoredBpttWindow) {
  options_.bptt_window = 1;
  EXPECT_THAT(GetError(), HasSubstr("wrong BPTT window boundary"));
}

TEST_F(InvalidScheduleTest, RejectsTrainingScheduleForEvaluation) {
  EXPECT_NE(VerifyEvaluationSchedule(partition_, 1, schedule_).error, "");
}

TEST(Verifier, DetectsReorderedLayersAndDroppedState) {
  const StepPartition partition = MakeUniformPartition(1, 1, 1);
  const ScheduleOptions options{.layer_count = 2, .is_wavefront = true};
  for (const int action_index : {0, 2}) {
    Schedule schedule = BuildTrainingSchedule(partition, options);
    std::swap(schedule[0][action_index], schedule[0][action_index + 1]);
    EXPECT_THAT(VerifyTrainingSchedule(partition, options, schedule).error,
                HasSubstr("the layer "));
  }
  Schedule schedule =
      BuildTrainingSchedule(MakeUniformPartition(1, 1, 3), {.should_recompute = true});
  schedule[0][1].should_drop_state = true;
  EXPECT_THAT(VerifyTrainingSchedule(MakeUniformPartition(1, 1, 3), {}, schedule).error,
              HasSubstr("was dropped"));
}

TEST(Verifier, DetectsAnyRemovedDuplicatedOrModifiedAction) {
  constexpr int kKindCount = std::to_underlying(kAllReduce) + 1;
  for (int seed = 0; seed < 4000; ++seed) {
    Rng rng(DeriveSeed(seed));
    const Mesh mesh(3, 3, 8);
    const StepPartition partition =
        PartitionStep(mesh, test::MakeRandomSegmentCounts(rng, 5, 8), 2)[0];
    const ScheduleOptions options = test::MakeRandomOptions(rng, partition);
    Schedule schedule = BuildTrainingSchedule(partition, options);
    ActionList& actions = schedule[rng.NextIndex(3)];
    const auto mutated = actions.begin() + rng.NextIndex(std::ssize(actions));
    const Action original = *mutated;

    switch (original.kind == kAllReduce ? seed % 2 : seed % 5) {
      case 0:
        actions.erase(mutated);
        break;
      case 1:
        actions.insert(mutated, original);
        break;
      case 2:
        mutated->kind = static_cast<ActionKind>(
            (std::to_underlying(original.kind) + rng.NextInt(1, kKindCount - 1)) % kKindCount);
        break;
      case 3:
        ++mutated->cell.segment_index;
        break;
      default:
        if (IsMessage(original.kind)) {
          ++mutated->peer_rank;
        } else {
          ++mutated->cell.layer_end;
        }
    }
    ASSERT_NE(VerifyTrainingSchedule(partition, options, schedule).error, "")
        << seed << ": " << ToString(original);
  }
}

TEST(Simulator, TimesOneSampleOverTwoRanks) {
  const StepPartition partition = MakeUniformPartition(2, 1, 2);
  const ActionCosts costs = {
      .forward = 1, .input_gradient = 10, .weight_gradient = 100, .message = 1000};
  const auto get_time = [&](const ScheduleOptions& options) {
    return VerifyTrainingSchedule(partition, options, BuildTrainingSchedule(partition, options),
                                  costs)
        .total_time;
  };
  EXPECT_EQ(get_time({.max_deferred_cells = 0}), 2222);
  EXPECT_EQ(get_time({.max_deferred_cells = 1}), 2122);
}

TEST(Simulator, CountsLiveActivations) {
  const StepPartition partition = PartitionStep(Mesh(2, 2, 6), std::vector(20, 6), 5)[0];
  const VerificationResult result =
      VerifyTrainingSchedule(partition, {}, BuildTrainingSchedule(partition, {}));
  EXPECT_THAT(result.rank_usages, testing::ElementsAre(testing::FieldsAre(180, 6, 0, 0),
                                                       testing::FieldsAre(180, 3, 2, 0)));
}

}  // namespace
}  // namespace baton
