// Decides from the ranks' latest heartbeats whether a job has hung. Pure functions; the Watchdog
// supplies their input.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "dist/comm/rank_activity.h"

namespace baton {

// A snapshot of a RankActivity, which is sent between ranks as raw bytes.
struct Heartbeat {
  static Heartbeat FromActivity(const RankActivity& activity);

  int64_t progress_count = 0;
  int64_t step = 0;
  double timeout_seconds = RankActivity::kDefaultTimeoutSeconds;
  int32_t wait_target = RankActivity::kNotWaiting;
  StopCause stop_cause = StopCause::kNone;
  int32_t group_first_rank = RankActivity::kNoGroup;
  int32_t failed_attempt = 0;
};

// What the Watchdog knows about one rank. Spans of these are indexed by global rank.
struct RankStatus {
  std::string hostname;
  Heartbeat heartbeat;  // The latest one.
  double seconds_since_heartbeat = 0;
  double seconds_since_progress = 0;
};

inline constexpr std::string_view kNcclInterfaceAdvice =
    "Set NCCL_SOCKET_IFNAME to a network interface over which all hosts reach each other; "
    "NCCL_DEBUG=INFO shows the one in use.";

// Formats two fields of a RankActivity, for example as "in step 12, waiting for rank 3".
std::string DescribeActivity(int64_t step, int wait_target);

// Returns an error message if a rank has sent no heartbeat within its timeout.
std::optional<std::string> FindUnresponsiveRank(std::span<const RankStatus> ranks);

// Returns an error message if the job must be aborted, which is when
//   - a rank is unresponsive,
//   - a rank is blocked in CUDA or NCCL after another rank of its group failed, or
//   - no rank of a group has made progress within the timeout.
// A long wait is not a stall while some rank makes progress. Nor is a lack of progress outside a
// training step while no rank waits, since a rank may be reading from a pipe. `ranks` must hold
// current heartbeats of all ranks.
std::optional<std::string> FindStall(std::span<const RankStatus> ranks);

// Returns the attempt that the group starting at `group_first_rank` should cancel, or 0. That
// requires a failed rank, and all ranks of the group waiting without progress, so that no message
// can still arrive in a buffer that the cancellation frees.
int FindAttemptToCancel(std::span<const RankStatus> ranks, int group_first_rank);

}  // namespace baton
