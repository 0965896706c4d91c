// Polling with backoff, so that a waiting rank leaves its core to the rank that it waits for.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace baton {

// Calls `is_done` until it returns true. Returns false if `timeout` elapses first. After a short
// spin it sleeps between calls for 1/32 of the elapsed time, which bounds the added latency.
template <typename Predicate>
bool PollUntil(Predicate is_done,
               std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max()) {
  constexpr std::chrono::microseconds kSpinDuration(200);
  constexpr std::chrono::nanoseconds kMaxSleep = std::chrono::milliseconds(1);
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
    if (elapsed > timeout) return false;
    if (elapsed > kSpinDuration) std::this_thread::sleep_for(std::min(elapsed / 32, kMaxSleep));
  }
  return true;
}

}  // namespace baton
