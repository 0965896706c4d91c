#include "trainer/ui/progress_bar.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <memory>

#include "trainer/ui/log.h"
#include "trainer/ui/terminal.h"

namespace baton {

ProgressBar::ProgressBar()
    : is_terminal_(IsTerminalLoggingEnabled() && GetTerminalWidth() > 0),
      period_seconds_(is_terminal_ ? 0.2 : 15) {}

ProgressBar::~ProgressBar() {
  if (is_terminal_) ShowStatusLine("");
}

void ProgressBar::Show(std::string_view title, double fraction_done, std::string_view details) {
  if (!ShouldRedraw()) return;
  since_shown_ = {};
  fraction_done = std::clamp(fraction_done, 0.0, 1.0);
  if (!is_terminal_) {
    Log("{}  {:.0f}%  {}", title, 100 * fraction_done, details);
    return;
  }
  const int64_t free_width = GetTerminalWidth() - std::ssize(title) - std::ssize(details) - 5;
  const int64_t width = std::clamp<int64_t>(free_width, 4, 30);
  const std::string filled(std::llround(fraction_done * width), '#');
  ShowStatusLine(std::format("{} [{:.<{}}] {}", title, filled, width, details));
}

void ProgressBar::Show(std::string_view title, double fraction_done) {
  if (!ShouldRedraw() || fraction_done <= 0) return;
  Show(title, fraction_done,
       FormatDuration(since_start_.seconds() * (1 - fraction_done) / fraction_done) + " left");
}

std::function<void(int64_t)> MakeProgressCallback(const std::string& title, double total) {
  return [=, bar = std::make_shared<ProgressBar>(), done = 0.0](int64_t increment) mutable {
    done += increment;
    if (done < total) bar->Show(title, done / total);
  };
}

}  // namespace baton
