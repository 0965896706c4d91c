// A thread on each rank that aborts the job when a rank is dead or hung, and propagates stop
// requests and cancellations. It keeps running whatever the rank's main thread is blocked in.
//
//   rank r > 0                              rank 0
//   Heartbeat, every 100 ms  ---------->    FindStall() on all ranks
//   FindUnresponsiveRank() on rank 0  <-    Reply: its own Heartbeat, and the attempt to cancel
#pragma once

#include <mpi.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/periodic_timer.h"
#include "dist/health/stall_detection.h"

namespace baton {

class Watchdog {
 public:
  // Receives the reason, and must not return.
  using AbortFunction = std::function<void(const std::string&)>;

  // `rank` is this process's global rank, and `hostnames` has an entry for each global rank.
  // `activity` must outlive the Watchdog.
  Watchdog(int rank, const std::vector<std::string>& hostnames, RankActivity& activity,
           AbortFunction abort_job);

  // Stops the thread and completes all pending messages, as MPI_Finalize requires. All ranks call
  // it after a barrier. Returns false if a rank does not respond within the timeout.
  [[nodiscard]] bool Shutdown();

 private:
  struct Reply {
    Heartbeat heartbeat;  // Rank 0's own.
    int32_t attempt_to_cancel = 0;
  };

  // Runs once per heartbeat interval: exchanges heartbeats, and aborts the job if a rank has
  // stalled or is unresponsive.
  void CheckRankHealth();
  void AdvanceClocks();
  void RecordFileIoAsProgress();
  void RecordHeartbeat(int rank, const Heartbeat& heartbeat);
  // On rank 0: replies to all heartbeats that have arrived.
  void ServeHeartbeats();
  // On other ranks: sends the next heartbeat once the previous one has its reply.
  void ExchangeHeartbeat();

  int rank_;
  RankActivity& activity_;
  AbortFunction abort_job_;
  std::vector<RankStatus> statuses_;  // By global rank.
  std::vector<Reply> replies_;  // Rank 0's send buffers by rank. Others receive into the first.
  Heartbeat sent_heartbeat_;
  std::string io_counters_;
  MPI_Request reply_request_ = MPI_REQUEST_NULL;
  std::chrono::steady_clock::time_point last_timer_time_ = std::chrono::steady_clock::now();
  std::optional<PeriodicTimer> timer_;
};

}  // namespace baton
