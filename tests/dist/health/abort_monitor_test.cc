#include "dist/health/abort_monitor.h"

#include <gmock/gmock.h>

#include <atomic>
#include <future>

#include "dist/comm/communication_error.h"

namespace baton {
namespace {

class AbortMonitorTest : public testing::Test {
 protected:
  // Blocks without calling into the monitor, like a CUDA call that waits for a pending transfer.
  bool BlockUntilAborted() {
    return aborted_.get_future().wait_for(std::chrono::minutes(1)) == std::future_status::ready;
  }

  Communicator communicator_{.attempt = 2};
  std::atomic<bool> has_error_ = false;
  std::atomic<int> abort_count_ = 0;
  std::promise<void> aborted_;
  AbortMonitor monitor_{
      communicator_,
      [this] { return has_error_ ? std::optional<std::string>("peer exited") : std::nullopt; },
      [this] {
        if (++abort_count_ == 1) aborted_.set_value();
      }};
};

TEST_F(AbortMonitorTest, RunsCallsUntilItsOwnAttemptIsCancelled) {
  communicator_.activity->cancelled_attempt = 1;
  int call_count = 0;
  monitor_.RunUnlessAborted([&] { ++call_count; });
  EXPECT_EQ(abort_count_, 0);

  communicator_.activity->cancelled_attempt = 2;
  ASSERT_TRUE(BlockUntilAborted());
  EXPECT_THROW(monitor_.RunUnlessAborted([&] { ++call_count; }), PeerFailedError);
  EXPECT_EQ(call_count, 1);
}

TEST_F(AbortMonitorTest, AsyncErrorAbortsOnceWhileTheCallerIsBlocked) {
  communicator_.activity->wait_target = RankActivity::kGpuTransfer;
  has_error_ = true;
  ASSERT_TRUE(BlockUntilAborted());
  EXPECT_THAT([&] { monitor_.ThrowIfAborted(); },
              testing::ThrowsMessage<CommunicationError>(testing::StrEq("peer exited")));
  EXPECT_EQ(communicator_.activity->wait_target, RankActivity::kNotWaiting);
  monitor_.Abort();
  EXPECT_EQ(abort_count_, 1);
}

}  // namespace
}  // namespace baton
