#include "dist/health/stall_detection.h"

#include <gmock/gmock.h>

#include <vector>

namespace baton {
namespace {

using testing::HasSubstr;
using testing::Optional;

constexpr int kComputing = RankActivity::kNotWaiting;

RankStatus MakeRankStatus(int wait_target, double seconds_since_progress,
                          double seconds_since_heartbeat = 0,
                          int group_first_rank = RankActivity::kNoGroup) {
  return {"host",
          {.step = 5,
           .timeout_seconds = 10,
           .wait_target = wait_target,
           .group_first_rank = group_first_rank},
          seconds_since_heartbeat,
          seconds_since_progress};
}

std::optional<std::string> DetectStall(const std::vector<RankStatus>& ranks) {
  return FindStall(ranks);
}

TEST(StallDetection, LongWaitIsAllowedWhileAnotherRankProgresses) {
  EXPECT_EQ(DetectStall({MakeRankStatus(1, 1e6), MakeRankStatus(kComputing, 9)}), std::nullopt);
}

TEST(StallDetection, ReportsTheNonWaitingRankAndTheRankItBlocks) {
  EXPECT_THAT(
      DetectStall({MakeRankStatus(1, 11), MakeRankStatus(2, 11), MakeRankStatus(kComputing, 12)}),
      Optional(HasSubstr("rank 2 on host (in step 5) has made no progress for 12 s, and "
                         "holds up rank 1 on host (in step 5, waiting for rank 2)")));
  EXPECT_THAT(DetectStall({MakeRankStatus(kComputing, 11)}), Optional(HasSubstr("rank 0")));
}

TEST(StallDetection, ReportsAnUnresponsiveRankRegardlessOfItsWaitTarget) {
  EXPECT_THAT(DetectStall({MakeRankStatus(kComputing, 0), MakeRankStatus(0, 11, 11)}),
              Optional(testing::StartsWith("rank 1")));
  EXPECT_THAT(DetectStall({MakeRankStatus(1, 11), MakeRankStatus(0, 11, 9.9)}),
              Optional(testing::StartsWith("rank 1")));
}

TEST(StallDetection, IdlingOutsideAStepIsNotAStall) {
  RankStatus reader = MakeRankStatus(kComputing, 1e6);
  reader.heartbeat.step = 0;
  EXPECT_EQ(DetectStall({reader}), std::nullopt);
}

TEST(StallDetection, DetectsAStalledGroupWhileOtherGroupsProgress) {
  EXPECT_THAT(
      DetectStall({MakeRankStatus(kComputing, 0, 0, 0), MakeRankStatus(kComputing, 11, 0, 1)}),
      Optional(HasSubstr("rank 1")));
  EXPECT_EQ(DetectStall({MakeRankStatus(kComputing, 0, 0, 0),
                         MakeRankStatus(RankActivity::kAllRanks, 1e6)}),
            std::nullopt);
}

TEST(StallDetection, CancelsAFailedAttemptOnlyOnceTheGroupIsQuiescent) {
  std::vector ranks = {MakeRankStatus(1, 3, 0, 0), MakeRankStatus(RankActivity::kAllRanks, 3, 0, 0),
                       MakeRankStatus(kComputing, 0, 0, 2)};
  EXPECT_EQ(FindAttemptToCancel(ranks, 0), 0);
  ranks[1].heartbeat.failed_attempt = 4;
  EXPECT_EQ(FindAttemptToCancel(ranks, 0), 4);
  EXPECT_EQ(FindAttemptToCancel(ranks, 2), 0);
  ranks[0].seconds_since_progress = 1;
  EXPECT_EQ(FindAttemptToCancel(ranks, 0), 0);
}

TEST(StallDetection, HangDuringNcclConnectionSuggestsTheInterfaceVariable) {
  RankStatus connecting = MakeRankStatus(RankActivity::kNcclConnection, 11);
  connecting.heartbeat.step = 0;
  EXPECT_THAT(
      DetectStall({connecting, connecting}),
      Optional(testing::AllOf(HasSubstr("connecting with NCCL"), HasSubstr("NCCL_SOCKET_IFNAME"))));
}

TEST(StallDetection, ReportsAPendingGpuTransferOnlyIfAllOtherRanksWait) {
  const RankStatus blocked = MakeRankStatus(RankActivity::kGpuTransfer, 11);
  EXPECT_THAT(DetectStall({blocked, MakeRankStatus(kComputing, 11)}),
              Optional(testing::StartsWith("rank 1")));
  EXPECT_THAT(DetectStall({MakeRankStatus(1, 11), blocked}),
              Optional(testing::StartsWith("rank 1")));
}

TEST(StallDetection, RankBlockedInCudaIsCancelledOrAbortsTheJob) {
  std::vector ranks = {MakeRankStatus(RankActivity::kGpuTransfer, 3, 0, 0),
                       MakeRankStatus(RankActivity::kAllRanks, 3, 0, 0)};
  for (RankStatus& rank : ranks) rank.heartbeat.timeout_seconds = 1800;
  ranks[1].heartbeat.failed_attempt = 4;
  EXPECT_EQ(FindAttemptToCancel(ranks, 0), 4);
  EXPECT_EQ(DetectStall(ranks), std::nullopt);
  for (RankStatus& rank : ranks) rank.seconds_since_progress = 61;
  EXPECT_THAT(DetectStall(ranks), Optional(testing::StartsWith("rank 1 on host failed 61 s ago")));
  ranks[0].heartbeat.wait_target = kComputing;
  EXPECT_EQ(DetectStall(ranks), std::nullopt);
}

// Other ranks see only rank 0's heartbeats, not the progress of the peer that it waits for.
TEST(StallDetection, WaitingRankWithHeartbeatsIsNotUnresponsive) {
  EXPECT_EQ(FindUnresponsiveRank(std::vector{MakeRankStatus(1, 1e6, 0, 0)}), std::nullopt);
  EXPECT_THAT(FindUnresponsiveRank(std::vector{MakeRankStatus(1, 11, 11, 0)}),
              Optional(HasSubstr("rank 0")));
}

}  // namespace
}  // namespace baton
