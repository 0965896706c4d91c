// Measurement and formatting of elapsed time.
#pragma once

#include <chrono>
#include <cmath>
#include <format>
#include <string>

namespace baton {

// Measures monotonic time since its construction. Assign `{}` to restart it.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Formats `seconds` like "42s", "3m10s" or "26h05m". Negative values and NaN become "0s".
inline std::string FormatDuration(double seconds) {
  const int64_t rounded_seconds = seconds > 0 ? std::llround(seconds) : 0;
  if (rounded_seconds < 60) return std::format("{}s", rounded_seconds);
  if (rounded_seconds < 3600)
    return std::format("{}m{:02}s", rounded_seconds / 60, rounded_seconds % 60);
  return std::format("{}h{:02}m", rounded_seconds / 3600, rounded_seconds / 60 % 60);
}

}  // namespace baton
