// Turns a signal, a stop file or the --max-time limit into a stop request (RankActivity).
#pragma once

#include <atomic>
#include <filesystem>
#include <limits>
#include <optional>

#include "base/periodic_timer.h"
#include "dist/world/world.h"
#include "trainer/ui/stopwatch.h"

namespace baton {

struct StopOptions {
  const std::atomic<StopCause>* signal_cause = nullptr;  // Set by a signal handler; may be null.
  Stopwatch since_start;                                 // The time that `max_seconds` limits.
  bool keeps_stop_file = false;  // For the jobs of a Slurm array that have yet to start.
  double max_seconds = std::numeric_limits<double>::infinity();
};

// Returns the file named STOP or stop in `directory`, if there is one.
std::optional<std::filesystem::path> FindStopFile(const std::filesystem::path& directory);

// Polls for stop requests on a thread. Every rank has a listener; only rank 0 looks for the stop
// file.
class StopListener {
 public:
  StopListener(const World& world, const StopOptions& options, std::filesystem::path directory);
  // Removes the stop file, so that the same command resumes, unless an exception is propagating or
  // `keeps_stop_file` is set.
  ~StopListener();

 private:
  void PollStopSources();
  // After SIGTERM, logs this rank's activity once it has made no progress for several ticks.
  void LogIfStalled();

  const World& world_;
  StopOptions options_;
  std::filesystem::path directory_;
  int64_t tick_count_ = 0;
  int64_t last_progress_ = 0;
  bool has_logged_stop_ = false;
  std::optional<PeriodicTimer> timer_;
};

}  // namespace baton
