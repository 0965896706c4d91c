// glog's CHECK, LOG and VLOG macros, and the per-rank log file that they write to. Include this
// header, never <glog/logging.h>.
//
//   CHECK_EQ(state.size(0), batch_size) << "state '" << name << "' has the wrong batch dimension";
//   VLOG(1) << "printed once per run or stage with --v 1";
//   VLOG(2) << "printed once per step with --v 2";
//
// CHECK is for Baton's own invariants; invalid input is a UserError (base/error.h). A failed CHECK
// logs its message and a stack trace, and throws std::logic_error instead of aborting, so that the
// ranks can report one error and a sweep can continue with its next trial.
#pragma once

// Unless LibTorch is built with glog, c10/util/Logging.h defines macros with glog's names. They
// must be defined first and removed here: a later include would replace glog's without a warning.
#ifdef BATON_USES_TORCH
#include <c10/util/Logging.h>
#endif
#ifdef C10_UTIL_LOGGING_IS_NOT_GOOGLE_GLOG_H_
#undef CHECK
#undef DCHECK
#undef DLOG
#undef LOG
#undef LOG_IF
#undef VLOG
#undef VLOG_IF
#undef VLOG_IS_ON
#else
// If the compiler reports this identifier as poisoned, define BATON_USES_TORCH for the target.
#pragma GCC poison CAFFE2_SEVERITY_PREFIX
#endif

#include <glog/logging.h>

#include <filesystem>
#include <memory>
#include <ostream>
#include <sstream>

namespace baton {

// Sends all log lines to the rank log file instead of glog's own files and the terminal. Also makes
// SIGSEGV, SIGABRT, SIGBUS, SIGFPE and SIGILL write a stack trace to standard error and the rank
// log file before they kill the process, except under sanitizers. Call it first in main().
void InitializeLogging();

// Enables VLOG(n) for n <= `level`. Call it before starting threads that log.
void SetVerbosity(int level);

// Returns `run_directory`/logs/rank-`rank`.log.
std::filesystem::path GetRankLogPath(const std::filesystem::path& run_directory, int rank);

// Appends subsequent log lines to `path`, creating the file and its directory. If `path` is empty
// or cannot be opened, they go to standard error at a verbosity of 1 or more and are otherwise
// dropped. I/O errors are ignored, so that logging never fails a job.
void SetRankLogFile(const std::filesystem::path& path);

namespace internal {

// Collects the message of a failed CHECK, and logs and throws it at the end of the statement.
//
// glog's own fatal message is unsuitable even with a throwing InstallFailureFunction(): it always
// prints a banner to standard error, and all failures after the first share one buffer that is
// neither locked nor cleared.
class CheckFailure {
 public:
  CheckFailure(const char* file, int line);
  CheckFailure(const char* file, int line,
               const google::logging::internal::CheckOpString& comparison);
  [[noreturn]] ~CheckFailure() noexcept(false);

  std::ostream& stream() { return *message_; }

 private:
  const char* file_;
  int line_;
  std::unique_ptr<std::ostringstream> message_;  // On the heap, to keep callers' frames small.
};

}  // namespace internal
}  // namespace baton

// CHECK and LOG(FATAL) expand to the first macro, and CHECK_EQ and its siblings to the second.
#undef COMPACT_GOOGLE_LOG_FATAL
#define COMPACT_GOOGLE_LOG_FATAL ::baton::internal::CheckFailure(__FILE__, __LINE__)
#undef CHECK_OP
#define CHECK_OP(name, op, lhs, rhs) \
  CHECK_OP_LOG(name, op, lhs, rhs, ::baton::internal::CheckFailure)
// These two would still abort.
#undef CHECK_NOTNULL
#undef PCHECK
