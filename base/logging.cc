#include "base/logging.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <format>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>

namespace baton {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kIsSanitized = true;  // Sanitizers print their own, more detailed crash reports.
#else
constexpr bool kIsSanitized = false;
#endif

constexpr int kNoFile = -1;

// Async-signal-safe. Stops at the first error.
void WriteAll(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written_bytes = write(descriptor, text.data(), text.size());
    if (written_bytes <= 0) return;
    text.remove_prefix(written_bytes);
  }
}

// Writes each log line to the rank log file, unbuffered. glog's own file output is not used because
// it locks its files with fcntl(), which fails on many cluster file systems.
class RankLogSink final : public google::LogSink {
 public:
  // Takes ownership of `descriptor`, which may be kNoFile.
  void SetFile(int descriptor) {
    const std::scoped_lock lock(mutex_);
    if (const int previous = descriptor_.exchange(descriptor); previous != kNoFile) close(previous);
  }

  // The descriptor that lines are written to, or kNoFile if they are dropped.
  int GetDestination() const {
    const int descriptor = descriptor_;
    return descriptor == kNoFile && FLAGS_v >= 1 ? STDERR_FILENO : descriptor;
  }

  // Takes no lock, since it runs in a signal handler.
  void WriteCrashReport(std::string_view text) const {
    WriteAll(STDERR_FILENO, text);
    if (const int descriptor = descriptor_; descriptor != kNoFile) WriteAll(descriptor, text);
  }

  using google::LogSink::send;
  void send(google::LogSeverity severity, const char* /*path*/, const char* file_name, int line,
            const google::LogMessageTime& time, const char* message, size_t length) override {
    const std::scoped_lock lock(mutex_);
    if (const int destination = GetDestination(); destination != kNoFile)
      WriteAll(destination, ToString(severity, file_name, line, time, message, length) + '\n');
  }

 private:
  std::mutex mutex_;  // Keeps the file open during a write.
  std::atomic<int> descriptor_ = kNoFile;
};

// The first call makes the sink glog's only output. The sink is never destroyed, since detached
// threads may log while the process exits.
RankLogSink& GetSink() {
  static RankLogSink* const sink = [] {
    if (!google::IsGoogleLoggingInitialized()) google::InitGoogleLogging("baton");
    for (int severity = 0; severity < google::NUM_SEVERITIES; ++severity)
      google::SetLogDestination(static_cast<google::LogSeverity>(severity), "");
    FLAGS_logtostdout = FLAGS_logtostderr = FLAGS_alsologtostderr = false;
    FLAGS_stderrthreshold = google::NUM_SEVERITIES;
    auto* const new_sink = new RankLogSink;
    google::AddLogSink(new_sink);
    return new_sink;
  }();
  return *sink;
}

void InstallCrashHandler() {
  google::InstallFailureWriter([](const char* data, size_t size) {
    // Demangling a frame allocates, and so deadlocks if the crash is inside malloc.
    constexpr unsigned kFrameTimeoutSeconds = 10;
    alarm(kFrameTimeoutSeconds);
    GetSink().WriteCrashReport({data, size});
  });
  // glog also handles SIGTERM, which is a stop request and not a crash.
  struct sigaction sigterm_action{};
  sigaction(SIGTERM, nullptr, &sigterm_action);
  google::InstallFailureSignalHandler();
  sigaction(SIGTERM, &sigterm_action, nullptr);
}

}  // namespace

void InitializeLogging() {
  GetSink();
  if (!kIsSanitized) InstallCrashHandler();
}

void SetVerbosity(int level) {
  GetSink();
  FLAGS_v = level;
}

std::filesystem::path GetRankLogPath(const std::filesystem::path& run_directory, int rank) {
  return run_directory / "logs" / std::format("rank-{}.log", rank);
}

void SetRankLogFile(const std::filesystem::path& path) {
  if (path.empty()) return GetSink().SetFile(kNoFile);
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  GetSink().SetFile(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
}

namespace internal {

CheckFailure::CheckFailure(const char* file, int line)
    : file_(file), line_(line), message_(std::make_unique<std::ostringstream>()) {}

CheckFailure::CheckFailure(const char* file, int line,
                           const google::logging::internal::CheckOpString& comparison)
    : CheckFailure(file, line) {
  stream() << "Check failed: " << *comparison.str_ << ' ';
}

// NOLINTNEXTLINE(bugprone-exception-escape): only the destructor runs after the last operator<<.
CheckFailure::~CheckFailure() noexcept(false) {
  std::string message = message_->str();
  if (message.ends_with(' ')) message.pop_back();
  // Symbolizing a stack trace reads the symbol tables of all libraries on the stack.
  if (GetSink().GetDestination() != kNoFile) {
    google::LogMessage(file_, line_, google::GLOG_ERROR).stream() << message << '\n'
                                                                  << google::GetStackTrace();
  }
  throw std::logic_error(std::format("{}:{}: {}", file_, line_, message));
}

}  // namespace internal
}  // namespace baton
