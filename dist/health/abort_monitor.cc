#include "dist/health/abort_monitor.h"

#include <chrono>
#include <utility>

#include "dist/comm/communication_error.h"

namespace baton {
namespace {

constexpr std::chrono::milliseconds kPollInterval(100);

}  // namespace

AbortMonitor::AbortMonitor(Communicator communicator, ErrorQuery get_error,
                           std::function<void()> abort)
    : communicator_(std::move(communicator)),
      get_error_(std::move(get_error)),
      abort_(std::move(abort)),
      timer_(kPollInterval, [this] {
        const std::scoped_lock lock(mutex_);
        AbortIfFailed();
      }) {}

void AbortMonitor::RunUnlessAborted(const std::function<void()>& call) {
  const std::scoped_lock lock(mutex_);
  AbortIfFailed();
  if (!is_aborted_) return call();
  communicator_.activity->wait_target = RankActivity::kNotWaiting;
  if (error_) throw CommunicationError(*error_);
  throw PeerFailedError();
}

void AbortMonitor::ThrowIfAborted() {
  RunUnlessAborted([] {});
}

void AbortMonitor::Abort() {
  const std::scoped_lock lock(mutex_);
  AbortOnce();
}

void AbortMonitor::AbortOnce() {
  if (!std::exchange(is_aborted_, true)) abort_();
}

void AbortMonitor::AbortIfFailed() {
  if (is_aborted_) return;
  error_ = get_error_();
  if (error_ || communicator_.IsCancelled()) AbortOnce();
}

}  // namespace baton
