// Runs a callback periodically on a background thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace baton {

class PeriodicTimer {
 public:
  // Alternately sleeps for `period` and calls `callback`, which must not throw. The destructor
  // interrupts the sleep and joins the thread.
  PeriodicTimer(std::chrono::milliseconds period, std::function<void()> callback)
      : thread_([period, callback = std::move(callback)](const std::stop_token& stop) {
          std::mutex mutex;
          std::condition_variable_any stop_condition;
          std::unique_lock lock(mutex);
          while (
              !stop_condition.wait_for(lock, stop, period, [&] { return stop.stop_requested(); }))
            callback();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace baton
