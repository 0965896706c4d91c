#include "trainer/ui/log.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <mutex>
#include <string>

#include "base/logging.h"
#include "base/text_bytes.h"
#include "trainer/ui/terminal.h"

namespace baton {
namespace {

struct LogSinks {
  std::atomic<bool> is_terminal_enabled = false;
  std::atomic<bool> is_rank_log_open = false;
  std::mutex mutex;  // Guards `file` and keeps lines in the same order on standard error.
  std::ofstream file;
};

LogSinks& GetLogSinks() {
  static LogSinks sinks;
  return sinks;
}

// Returns the local time as "2026-01-31 23:59:59". std::chrono's time zones need a tzdata file,
// which minimal containers lack.
std::string FormatLocalTime() {
  const std::time_t now = std::time(nullptr);
  std::tm local_time{};
  localtime_r(&now, &local_time);
  std::array<char, 32> buffer{};
  return {buffer.data(), std::strftime(buffer.data(), buffer.size(), "%F %T", &local_time)};
}

void WriteToFileAndTerminal(const std::string& text) {
  const std::scoped_lock lock(GetLogSinks().mutex);
  GetLogSinks().file << text << std::flush;
  if (!IsTerminalLoggingEnabled()) return;
  ShowStatusLine("");
  std::fputs(text.c_str(), stderr);
}

}  // namespace

void SetTerminalLogging(bool is_enabled) { GetLogSinks().is_terminal_enabled = is_enabled; }

bool IsTerminalLoggingEnabled() { return GetLogSinks().is_terminal_enabled; }

void SetUserLogFile(const std::filesystem::path& path) {
  const std::scoped_lock lock(GetLogSinks().mutex);
  GetLogSinks().file = std::ofstream(path, std::ios::app);
}

void OpenRankLog(const std::filesystem::path& run_directory, int rank) {
  SetRankLogFile(GetRankLogPath(run_directory, rank));
  GetLogSinks().is_rank_log_open = true;
}

void CloseRankLog() {
  GetLogSinks().is_rank_log_open = false;
  SetRankLogFile({});
}

void LogLine(std::string_view line, bool is_warning) {
  const std::string message = RemoveControlCharacters(line);
  WriteToFileAndTerminal(std::format("{} {}\n", FormatLocalTime(), message));
  // With --v and no file, glog writes to standard error, where the line would appear twice.
  if (!GetLogSinks().is_rank_log_open) return;
  if (is_warning || message.starts_with("warning: ")) {
    LOG(WARNING) << message;
  } else {
    LOG(INFO) << message;
  }
}

}  // namespace baton
