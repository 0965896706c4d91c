// The delay between two attempts to lock a trial.
#pragma once

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

namespace baton {

// Sleeps for a time that grows with `waited_seconds`, with jitter so that competing jobs do not
// retry in step.
inline void BackOff(double waited_seconds) {
  const double delay_seconds = std::clamp(waited_seconds / 10, 0.02, 0.5);
  std::this_thread::sleep_for(
      std::chrono::duration<double>(delay_seconds * (1 + std::random_device()() % 100 / 100.0)));
}

}  // namespace baton
