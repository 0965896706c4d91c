#include "trainer/store/stop_listener.h"

#include <array>
#include <format>
#include <fstream>
#include <utility>

#include "base/paths.h"
#include "dist/health/stall_detection.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

// mpirun sends SIGKILL soon after SIGTERM, so the period must be short for the cause to be logged.
constexpr std::chrono::milliseconds kPollPeriod(20);
constexpr int64_t kTicksPerFileCheck = 10;
constexpr int64_t kStallTickCount = 5;

const char* GetCauseName(StopCause cause) {
  constexpr std::array kNames = {"",       "SIGUSR1",       "SIGTERM or SIGHUP",
                                 "SIGINT", "the stop file", "--max-time"};
  return kNames[std::to_underlying(cause)];
}

}  // namespace

std::optional<std::filesystem::path> FindStopFile(const std::filesystem::path& directory) {
  std::error_code ignored;
  for (const char* name : {"STOP", "stop"}) {
    // A script named like the stop file is not a stop request.
    std::filesystem::path file = directory / name;
    std::string first_bytes(2, '\0');
    if (!std::filesystem::is_regular_file(file, ignored)) continue;
    std::ifstream(file).read(first_bytes.data(), std::ssize(first_bytes));
    if (first_bytes != "#!") return file;
  }
  return std::nullopt;
}

StopListener::StopListener(const World& world, const StopOptions& options,
                           std::filesystem::path directory)
    : world_(world),
      options_(options),
      directory_(std::move(directory)),
      has_logged_stop_(world.activity().is_stop_requested()) {
  PollStopSources();
  timer_.emplace(kPollPeriod, [this] { PollStopSources(); });
}

StopListener::~StopListener() {
  timer_.reset();
  std::error_code ignored;
  if (world_.rank() != 0 || options_.keeps_stop_file || std::uncaught_exceptions() > 0) return;
  const std::optional<std::filesystem::path> file = FindStopFile(directory_);
  if (!file) return;
  if (std::filesystem::file_size(*file, ignored) <= 1) {
    std::filesystem::remove(*file, ignored);
  } else {
    RenameToBackup(*file);  // Preserve the user's text.
  }
}

void StopListener::PollStopSources() {
  RankActivity& activity = world_.activity();
  if (options_.signal_cause != nullptr) activity.RequestStop(*options_.signal_cause);
  if (options_.since_start.seconds() >= options_.max_seconds)
    activity.RequestStop(StopCause::kTimeLimit);
  // The launcher may be ending the job because rank 0 died, so rank 1 reports its own state.
  if (world_.rank() == 1 && activity.stop_cause == StopCause::kSigterm) LogIfStalled();
  if (world_.rank() != 0) return;
  if (tick_count_++ % kTicksPerFileCheck == 0 && FindStopFile(directory_))
    activity.RequestStop(StopCause::kStopFile);
  if (!activity.is_stop_requested() || std::exchange(has_logged_stop_, true)) return;
  Log("stopping for {}; rank {} is {}", GetCauseName(activity.stop_cause),
      world_.communicator().first_rank, DescribeActivity(activity.step, activity.wait_target));
}

void StopListener::LogIfStalled() {
  const RankActivity& activity = world_.activity();
  const int64_t current_progress = activity.progress_count;
  if (std::exchange(last_progress_, current_progress) != current_progress) tick_count_ = 0;
  if (++tick_count_ != kStallTickCount) return;
  world_.AppendLogLine(std::format("after SIGTERM, rank {} on {} is {}",
                                   world_.communicator().first_rank + 1, world_.hostname(),
                                   DescribeActivity(activity.step, activity.wait_target)));
}

}  // namespace baton
