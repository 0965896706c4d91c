// MPI errors are ignored in this file: an unreachable rank is detected by its missing heartbeats.
// Nothing here logs, since a write to a hung file system would block the thread.
#include "dist/health/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <fstream>
#include <span>
#include <utility>

#include "dist/comm/mpi_calls.h"

namespace baton {
namespace {

constexpr std::chrono::milliseconds kHeartbeatInterval(100);

// Does not wait for completion, so `message` must stay unchanged until `peer_rank` has responded.
template <typename Message>
void SendWithoutWaiting(const Message& message, int peer_rank) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (MPI_Isend(&message, sizeof(message), MPI_BYTE, peer_rank, kWatchdogTag, MPI_COMM_WORLD,
                &request) == MPI_SUCCESS) {
    MPI_Request_free(&request);
  }
}

// Returns the numbers of bytes that the main thread has read and written, as text.
std::string ReadMainThreadIoCounters() {
  std::ifstream file(std::format("/proc/self/task/{}/io", getpid()));
  std::string label, read_bytes, written_bytes;
  file >> label >> read_bytes >> label >> written_bytes;
  return read_bytes + " " + written_bytes;
}

bool IsComplete(MPI_Request& request) {
  int is_complete = 0;
  MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
  return is_complete != 0;
}

}  // namespace

Watchdog::Watchdog(int rank, const std::vector<std::string>& hostnames, RankActivity& activity,
                   AbortFunction abort_job)
    : rank_(rank),
      activity_(activity),
      abort_job_(std::move(abort_job)),
      replies_(hostnames.size()) {
  for (const std::string& hostname : hostnames) statuses_.push_back({hostname});
  timer_.emplace(kHeartbeatInterval, [this] { CheckRankHealth(); });
}

void Watchdog::CheckRankHealth() {
  AdvanceClocks();
  RecordFileIoAsProgress();
  RecordHeartbeat(rank_, Heartbeat::FromActivity(activity_));
  std::optional<std::string> stall;
  if (rank_ == 0) {
    ServeHeartbeats();
    if (const int attempt = FindAttemptToCancel(statuses_, activity_.group_first_rank))
      activity_.cancelled_attempt = attempt;
    stall = FindStall(statuses_);
  } else {
    ExchangeHeartbeat();
    stall = FindUnresponsiveRank(statuses_);
  }
  if (stall) abort_job_(*stall);
}

void Watchdog::AdvanceClocks() {
  // The increment is capped, so that suspending and resuming the whole job causes no timeout.
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> elapsed = std::min<std::chrono::duration<double>>(
      now - std::exchange(last_timer_time_, now), 3 * kHeartbeatInterval);
  const size_t tracked_rank_count = rank_ == 0 ? statuses_.size() : 1;
  for (RankStatus& status : std::span(statuses_).first(tracked_rank_count)) {
    status.seconds_since_heartbeat += elapsed.count();
    status.seconds_since_progress += elapsed.count();
  }
}

// This covers file I/O by any library. During a wait, the counters only show MPI's socket traffic.
void Watchdog::RecordFileIoAsProgress() {
  if (activity_.wait_target != RankActivity::kNotWaiting ||
      activity_.progress_count != statuses_[rank_].heartbeat.progress_count) {
    return;
  }
  const std::string io_counters = ReadMainThreadIoCounters();
  if (std::exchange(io_counters_, io_counters) != io_counters) activity_.RecordProgress();
}

void Watchdog::RecordHeartbeat(int rank, const Heartbeat& heartbeat) {
  RankStatus& status = statuses_[rank];
  if (heartbeat.progress_count != status.heartbeat.progress_count)
    status.seconds_since_progress = 0;
  status.seconds_since_heartbeat = 0;
  status.heartbeat = heartbeat;
  activity_.RequestStop(heartbeat.stop_cause);
}

void Watchdog::ServeHeartbeats() {
  if (statuses_.size() == 1) return;  // MPI is not initialized.
  while (true) {
    int has_message = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, kWatchdogTag, MPI_COMM_WORLD, &has_message, &status);
    if (has_message == 0) return;
    const int rank = status.MPI_SOURCE;
    Heartbeat heartbeat;
    MPI_Recv(&heartbeat, sizeof(heartbeat), MPI_BYTE, rank, kWatchdogTag, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    RecordHeartbeat(rank, heartbeat);
    replies_[rank] = {Heartbeat::FromActivity(activity_),
                      FindAttemptToCancel(statuses_, heartbeat.group_first_rank)};
    SendWithoutWaiting(replies_[rank], rank);
  }
}

void Watchdog::ExchangeHeartbeat() {
  Reply& reply = replies_.front();
  if (reply_request_ != MPI_REQUEST_NULL) {
    if (!IsComplete(reply_request_)) return;
    RecordHeartbeat(0, reply.heartbeat);
    if (reply.attempt_to_cancel > 0) activity_.cancelled_attempt = reply.attempt_to_cancel;
  }
  sent_heartbeat_ = Heartbeat::FromActivity(activity_);
  MPI_Irecv(&reply, sizeof(reply), MPI_BYTE, 0, kWatchdogTag, MPI_COMM_WORLD, &reply_request_);
  SendWithoutWaiting(sent_heartbeat_, 0);
}

bool Watchdog::Shutdown() {
  timer_.reset();
  if (statuses_.size() == 1) return true;
  // With a timeout, so that a rank that dies now cannot block a job that has finished its work.
  const auto wait_for_request = [&](MPI_Request& request) {
    const auto is_done = [&] {
      if (rank_ == 0) ServeHeartbeats();
      return IsComplete(request);
    };
    return PollUntil(is_done,
                     std::chrono::milliseconds(std::llround(1e3 * activity_.timeout_seconds)));
  };
  if (!wait_for_request(reply_request_)) return false;
  MPI_Request barrier_request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &barrier_request);
  return wait_for_request(barrier_request);
}

}  // namespace baton
