#include "base/logging.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <fstream>
#include <future>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace baton {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;
using testing::internal::CaptureStderr;
using testing::internal::GetCapturedStderr;

[[gnu::noinline]] void CheckRowCount(int row_count, const std::string& name) {
  CHECK_EQ(row_count, 4) << "tensor " << name;
}

class LoggingTest : public testing::Test {
 protected:
  void SetUp() override { InitializeLogging(); }
  void TearDown() override {
    SetRankLogFile({});
    SetVerbosity(0);
  }

  std::filesystem::path GetLogPath(int rank) const {
    return GetRankLogPath(run_directory_.path(), rank);
  }
  std::string ReadLog(int rank) const {
    std::ifstream file(GetLogPath(rank));
    return {std::istreambuf_iterator<char>(file), {}};
  }

  test::TemporaryDirectory run_directory_;
};

TEST_F(LoggingTest, AppendsLinesWithSeveritiesToTheCurrentFileOnly) {
  EXPECT_EQ(GetLogPath(3), run_directory_.path() / "logs/rank-3.log");
  CaptureStderr();
  SetRankLogFile(GetLogPath(0));
  LOG(INFO) << "first";
  SetRankLogFile(GetLogPath(1));
  LOG(WARNING) << "second";
  SetRankLogFile({});
  LOG(ERROR) << "dropped";
  SetRankLogFile(GetLogPath(0));
  LOG(ERROR) << "third";
  EXPECT_EQ(GetCapturedStderr(), "");
  EXPECT_THAT(ReadLog(0), ContainsRegex("^I[^\n]*logging_test.cc:[0-9]+] first\nE[^\n]* third\n$"));
  EXPECT_THAT(ReadLog(1), ContainsRegex("^W[^\n]* second\n$"));
}

TEST_F(LoggingTest, VerbosityEnablesVlogAndFallsBackToStandardError) {
  CaptureStderr();
  for (const int level : {0, 1}) {
    SetVerbosity(level);
    VLOG(1) << "stage at level " << level;
    VLOG(2) << "step";
  }
  SetRankLogFile(GetLogPath(0));
  VLOG(1) << "to the file";
  EXPECT_THAT(GetCapturedStderr(), ContainsRegex("^I[^\n]* stage at level 1\n$"));
  EXPECT_THAT(ReadLog(0), HasSubstr("to the file"));
}

TEST_F(LoggingTest, IgnoresFilesThatCannotBeOpenedOrWritten) {
  run_directory_.WriteFile("logs", "a file in place of the directory");
  for (const std::filesystem::path& path : {GetLogPath(0), std::filesystem::path("/dev/full")}) {
    CaptureStderr();
    SetRankLogFile(path);
    LOG(ERROR) << "dropped";
    EXPECT_EQ(GetCapturedStderr(), "");
  }
}

TEST_F(LoggingTest, FailedCheckThrowsAndLogsAStackTrace) {
  SetRankLogFile(GetLogPath(0));
  CaptureStderr();
  CheckRowCount(4, "valid");
  EXPECT_THAT(
      [] { CheckRowCount(3, "logits"); },
      ThrowsMessage<std::logic_error>(ContainsRegex(
          R"(logging_test.cc:[0-9]+: Check failed: row_count == 4 \(3 vs. 4\) tensor logits$)")));
  const auto check_without_message = [] { CHECK(std::string("text").empty()); };
  EXPECT_THAT(check_without_message,
              ThrowsMessage<std::logic_error>(testing::EndsWith(".empty()")));
  EXPECT_EQ(GetCapturedStderr(), "");
  EXPECT_THAT(ReadLog(0), ContainsRegex("tensor logits\n.*CheckRowCount"));
}

TEST_F(LoggingTest, RepeatedFailuresOnSeveralThreadsKeepTheirOwnMessages) {
  std::vector<std::future<void>> threads;
  for (const char letter : {'a', 'b', 'c'}) {
    threads.push_back(std::async(std::launch::async, [name = std::string(10000, letter)] {
      for (int i = 0; i < 20; ++i) {
        EXPECT_THAT([&] { CheckRowCount(-i, name); },
                    ThrowsMessage<std::logic_error>(
                        testing::EndsWith(std::format("({} vs. 4) tensor {}", -i, name))));
      }
    }));
  }
}

TEST_F(LoggingTest, CrashSignalsLogAStackTraceAndKillTheProcess) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "sanitizers handle crash signals themselves";
#endif
  for (const int signal : {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL}) {
    const auto crash = [&] {
      const rlimit no_core_file{};
      setrlimit(RLIMIT_CORE, &no_core_file);
      SetRankLogFile(GetLogPath(signal));
      std::raise(signal);
    };
    EXPECT_EXIT(crash(), testing::KilledBySignal(signal), "stack trace");
    EXPECT_THAT(ReadLog(signal), AllOf(HasSubstr("stack trace"), HasSubstr("TestBody")));
  }
}

TEST_F(LoggingTest, StopSignalsKeepTheirHandlers) {
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) {
    const auto stop = [&] {
      std::signal(signal, [](int /*signal*/) { std::_Exit(75); });
      InitializeLogging();
      std::raise(signal);
    };
    EXPECT_EXIT(stop(), testing::ExitedWithCode(75), Not(HasSubstr("stack trace")));
  }
}

}  // namespace
}  // namespace baton
