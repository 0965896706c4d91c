// Progress reporting: a bar if standard error is a terminal, and otherwise a periodic log line.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "trainer/ui/stopwatch.h"

namespace baton {

class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Returns true if the redraw period has elapsed. Until then Show() does nothing.
  bool ShouldRedraw() const { return since_shown_.seconds() >= period_seconds_; }
  // Draws "title [###...] details". `fraction_done` is clamped to [0, 1].
  void Show(std::string_view title, double fraction_done, std::string_view details);
  // Shows the remaining time as the details, extrapolated from the time since construction.
  void Show(std::string_view title, double fraction_done);

 private:
  bool is_terminal_;
  double period_seconds_;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

// Returns a callback that adds its argument to the completed work and draws a bar out of `total`.
std::function<void(int64_t)> MakeProgressCallback(const std::string& title, double total);

}  // namespace baton
