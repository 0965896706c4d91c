// User-facing log lines. Each goes to standard error, the run's train.log and the rank's glog file,
// if those are enabled. Diagnostics for developers use base/logging.h instead. Thread-safe.
#pragma once

#include <filesystem>
#include <format>
#include <string_view>
#include <utility>

namespace baton {

// Enables log lines on standard error, which are off by default. Only one rank should enable them.
void SetTerminalLogging(bool is_enabled);
bool IsTerminalLoggingEnabled();

// Appends subsequent lines to `path`, or to no file if `path` is empty. Write errors are ignored.
void SetUserLogFile(const std::filesystem::path& path);

// Appends glog's output and subsequent user-facing lines to `run_directory`/logs/rank-`rank`.log
// until CloseRankLog(). The job must hold the directory's RunLock.
void OpenRankLog(const std::filesystem::path& run_directory, int rank);
void CloseRankLog();

// Writes `line` with a timestamp. Its glog severity is WARNING if `is_warning` is true or the line
// starts with "warning: ", and INFO otherwise.
void LogLine(std::string_view line, bool is_warning = false);

template <typename... Args>
void Log(std::format_string<Args...> format, Args&&... args) {
  LogLine(std::format(format, std::forward<Args>(args)...));
}

// Like Log(), with glog severity WARNING. It adds no prefix.
template <typename... Args>
void LogWarning(std::format_string<Args...> format, Args&&... args) {
  LogLine(std::format(format, std::forward<Args>(args)...), /*is_warning=*/true);
}

}  // namespace baton
