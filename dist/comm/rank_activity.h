// The state of one rank that its threads share, and that the Watchdog sends to rank 0.
#pragma once

#include <atomic>
#include <cstdint>

namespace baton {

// Why the job was asked to stop before it finished.
enum class StopCause : int32_t { kNone, kSigusr1, kSigterm, kSigint, kStopFile, kTimeLimit };

// Thrown to leave a long phase after a stop request. Like PeerFailedError, it is not a
// std::exception, so that handlers of ordinary errors let it pass.
struct StopRequestedError {};

// Thrown from a wait inside World::RunWithErrorPropagation() after another rank has failed.
struct PeerFailedError {};

struct RankActivity {
  // Values of `wait_target` other than a global rank.
  static constexpr int32_t kAllRanks = -1;  // In a collective.
  static constexpr int32_t kNotWaiting = -2;
  // A GPU transfer is pending, so any CUDA call may block until the peer posts its side.
  static constexpr int32_t kGpuTransfer = -3;
  static constexpr int32_t kNcclConnection = -4;

  static constexpr int32_t kNoGroup = -1;
  static constexpr double kDefaultTimeoutSeconds = 30 * 60;

  // Resets the stall timeout. Any loop that can take minutes must call it regularly.
  void RecordProgress() { progress_count.fetch_add(1, std::memory_order_relaxed); }

  // Sets `stop_cause` unless it is already set. The request reaches all ranks within a second.
  void RequestStop(StopCause cause) {
    StopCause expected = StopCause::kNone;
    stop_cause.compare_exchange_strong(expected, cause);
  }
  bool is_stop_requested() const { return stop_cause != StopCause::kNone; }

  // Records progress, and throws StopRequestedError if a stop was requested.
  void RecordProgressAndCheckStop() {
    RecordProgress();
    if (is_stop_requested()) throw StopRequestedError();
  }

  std::atomic<int64_t> progress_count = 0;
  std::atomic<int64_t> step = 0;  // The current training step, or 0 outside of one.
  std::atomic<int32_t> wait_target = kNotWaiting;
  std::atomic<StopCause> stop_cause = StopCause::kNone;
  // How long the job may go without progress before the Watchdog aborts it.
  std::atomic<double> timeout_seconds = kDefaultTimeoutSeconds;

  // An attempt is one call of World::RunWithErrorPropagation(); attempts are numbered from 1.
  std::atomic<int32_t> group_first_rank = kNoGroup;  // Identifies the group during an attempt.
  std::atomic<int32_t> failed_attempt = 0;  // The current attempt if this rank failed in it, or 0.
  std::atomic<int32_t> cancelled_attempt = 0;  // The latest attempt that the group cancelled.
};

}  // namespace baton
