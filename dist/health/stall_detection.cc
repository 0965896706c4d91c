#include "dist/health/stall_detection.h"

#include <algorithm>
#include <format>
#include <map>
#include <vector>

namespace baton {
namespace {

// How long a rank must have waited without progress before its transfers count as drained.
constexpr double kQuiescenceSeconds = 2;
// How long the peers of a failed rank get to return from CUDA and NCCL calls.
constexpr double kInterruptTimeoutSeconds = 60;

bool IsWaiting(const RankStatus& status) {
  return status.heartbeat.wait_target != RankActivity::kNotWaiting;
}

bool IsConnecting(const RankStatus& status) {
  return status.heartbeat.wait_target == RankActivity::kNcclConnection;
}

bool HasPendingGpuTransfer(const RankStatus& status) {
  return status.heartbeat.wait_target == RankActivity::kGpuTransfer;
}

// Ranks that are more likely to be the cause of a stall compare greater.
enum class CauseLikelihood { kWaitingForPeer, kGpuTransferPending, kNotWaiting, kHeartbeatLate };

CauseLikelihood GetCauseLikelihood(const RankStatus& status) {
  // The last heartbeat of a suspended rank may show it waiting, so its age is tested first.
  if (2 * status.seconds_since_heartbeat > status.heartbeat.timeout_seconds)
    return CauseLikelihood::kHeartbeatLate;
  if (!IsWaiting(status)) return CauseLikelihood::kNotWaiting;
  return HasPendingGpuTransfer(status) ? CauseLikelihood::kGpuTransferPending
                                       : CauseLikelihood::kWaitingForPeer;
}

std::string DescribeRank(std::span<const RankStatus> ranks, int rank) {
  const RankStatus& status = ranks[rank];
  return std::format("rank {} on {} ({})", rank, status.hostname,
                     DescribeActivity(status.heartbeat.step, status.heartbeat.wait_target));
}

// Names `stalled_rank` and one rank that it blocks, preferably one that waits for it directly.
std::string FormatStallMessage(std::span<const RankStatus> ranks, int stalled_rank,
                               std::string_view symptom, double seconds) {
  std::string message =
      std::format("{} {} for {:.0f} s", DescribeRank(ranks, stalled_rank), symptom, seconds);
  std::optional<int> blocked_rank;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (rank == stalled_rank) continue;
    const bool is_waiting_directly = ranks[rank].heartbeat.wait_target == stalled_rank;
    if (is_waiting_directly || (!blocked_rank && IsWaiting(ranks[rank]))) blocked_rank = rank;
  }
  if (blocked_rank) message += ", and holds up " + DescribeRank(ranks, *blocked_rank);
  message += ". ";
  if (IsConnecting(ranks[stalled_rank])) message += std::format("{} ", kNcclInterfaceAdvice);
  return message + "If it is only slow, raise dist.timeout.";
}

// ncclCommAbort() cannot interrupt a call into NCCL itself, so a rank that is blocked there never
// leaves its attempt after a peer has failed.
std::optional<std::string> FindUninterruptibleRank(std::span<const RankStatus> ranks,
                                                   std::span<const int> group_members) {
  std::optional<int> failed_rank;
  std::optional<int> blocked_rank;
  for (const int rank : group_members) {
    const RankStatus& status = ranks[rank];
    const double timeout_seconds =
        std::min(kInterruptTimeoutSeconds, status.heartbeat.timeout_seconds);
    if (!IsWaiting(status) || status.seconds_since_progress <= timeout_seconds) return std::nullopt;
    if (status.heartbeat.failed_attempt > 0 && !failed_rank) failed_rank = rank;
    if (IsConnecting(status) || HasPendingGpuTransfer(status)) blocked_rank = rank;
  }
  if (!failed_rank || !blocked_rank) return std::nullopt;
  const RankStatus& failed = ranks[*failed_rank];
  std::string message = std::format(
      "rank {} on {} failed {:.0f} s ago, and {} could not be interrupted.", *failed_rank,
      failed.hostname, failed.seconds_since_progress, DescribeRank(ranks, *blocked_rank));
  if (IsConnecting(ranks[*blocked_rank])) message += std::format(" {}", kNcclInterfaceAdvice);
  return message;
}

// Returns an error message if all of `group_members` have exceeded their timeout without progress.
std::optional<std::string> FindGroupStall(std::span<const RankStatus> ranks,
                                          std::span<const int> group_members) {
  const auto has_timed_out = [&](int rank) {
    return ranks[rank].seconds_since_progress > ranks[rank].heartbeat.timeout_seconds;
  };
  const auto is_progress_expected = [&](int rank) {
    return IsWaiting(ranks[rank]) || ranks[rank].heartbeat.step > 0;
  };
  if (!std::ranges::all_of(group_members, has_timed_out) ||
      std::ranges::none_of(group_members, is_progress_expected)) {
    return std::nullopt;
  }
  const int stalled_rank = std::ranges::max(
      group_members, {}, [&](int rank) { return GetCauseLikelihood(ranks[rank]); });
  return FormatStallMessage(ranks, stalled_rank, "has made no progress",
                            ranks[stalled_rank].seconds_since_progress);
}

}  // namespace

Heartbeat Heartbeat::FromActivity(const RankActivity& activity) {
  return {.progress_count = activity.progress_count,
          .step = activity.step,
          .timeout_seconds = activity.timeout_seconds,
          .wait_target = activity.wait_target,
          .stop_cause = activity.stop_cause,
          .group_first_rank = activity.group_first_rank,
          .failed_attempt = activity.failed_attempt};
}

std::string DescribeActivity(int64_t step, int wait_target) {
  std::string text = step > 0 ? std::format("in step {}", step) : "outside a training step";
  if (wait_target == RankActivity::kAllRanks) text += ", waiting for the other ranks";
  if (wait_target == RankActivity::kGpuTransfer) text += ", with a GPU transfer pending";
  if (wait_target == RankActivity::kNcclConnection) text += ", connecting with NCCL";
  if (wait_target >= 0) text += std::format(", waiting for rank {}", wait_target);
  return text;
}

std::optional<std::string> FindUnresponsiveRank(std::span<const RankStatus> ranks) {
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const double seconds = ranks[rank].seconds_since_heartbeat;
    if (seconds > ranks[rank].heartbeat.timeout_seconds)
      return FormatStallMessage(ranks, rank, "has shown no sign of life", seconds);
  }
  return std::nullopt;
}

std::optional<std::string> FindStall(std::span<const RankStatus> ranks) {
  if (auto message = FindUnresponsiveRank(ranks)) return message;
  // Keyed by first rank. kNoGroup lists every rank, since one outside a group may wait for any.
  std::map<int, std::vector<int>> groups;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const int first_rank = ranks[rank].heartbeat.group_first_rank;
    if (first_rank != RankActivity::kNoGroup) groups[first_rank].push_back(rank);
    groups[RankActivity::kNoGroup].push_back(rank);
  }
  for (const auto& [first_rank, members] : groups) {
    if (first_rank == RankActivity::kNoGroup) continue;
    if (auto message = FindUninterruptibleRank(ranks, members)) return message;
  }
  for (const auto& [first_rank, members] : groups) {
    if (auto message = FindGroupStall(ranks, members)) return message;
  }
  return std::nullopt;
}

int FindAttemptToCancel(std::span<const RankStatus> ranks, int group_first_rank) {
  int attempt = 0;
  for (const RankStatus& status : ranks) {
    if (status.heartbeat.group_first_rank != group_first_rank) continue;
    // Only the time up to the last heartbeat is known to have passed without progress.
    const double idle_seconds = status.seconds_since_progress - status.seconds_since_heartbeat;
    if (!IsWaiting(status) || idle_seconds < kQuiescenceSeconds) return 0;
    attempt = std::max(attempt, status.heartbeat.failed_attempt);
  }
  return attempt;
}

}  // namespace baton
