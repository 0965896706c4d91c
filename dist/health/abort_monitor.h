// Aborts an NCCL communicator from a background thread.
//
// While a transfer is pending, any CUDA call can block until it completes: a kernel launch, an
// allocation, a copy to the host. If the peer has failed, only an abort ends that call. The thread
// makes no CUDA call before it aborts, since the blocked thread may hold the driver's lock.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "base/periodic_timer.h"
#include "dist/comm/communicator.h"

namespace baton {

class AbortMonitor {
 public:
  using ErrorQuery = std::function<std::optional<std::string>()>;

  // Calls `abort` once, when `get_error` returns a message or `communicator` is cancelled. Neither
  // callback may throw.
  AbortMonitor(Communicator communicator, ErrorQuery get_error, std::function<void()> abort);

  // Runs `call`, during which no abort starts. After an abort it throws instead: a
  // CommunicationError if `get_error` returned a message, and otherwise PeerFailedError.
  void RunUnlessAborted(const std::function<void()>& call);
  // An aborted transfer completes with undefined data, so call this after observing a completion.
  void ThrowIfAborted();
  // Calls the `abort` callback unless it was already called.
  void Abort();

 private:
  // These two require `mutex_` to be held.
  void AbortOnce();
  void AbortIfFailed();

  Communicator communicator_;
  ErrorQuery get_error_;
  std::function<void()> abort_;
  std::mutex mutex_;
  bool is_aborted_ = false;
  std::optional<std::string> error_;
  PeriodicTimer timer_;  // Last, so that its thread sees the other members constructed.
};

}  // namespace baton
