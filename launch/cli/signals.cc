#include "launch/cli/signals.h"

#include <unistd.h>

#include <csignal>
#include <ctime>

namespace baton {
namespace {

// Global, since a signal handler has no other way to reach state.
std::atomic<StopCause> caught_stop_cause = StopCause::kNone;
static_assert(decltype(caught_stop_cause)::is_always_lock_free);

std::atomic<time_t> first_sigint_time = 0;

bool started_ignoring_sighup = false;

void RecordInheritedSighup(int /*argc*/, char** /*argv*/, char** /*environment*/) {
  struct sigaction action{};
  sigaction(SIGHUP, nullptr, &action);
  started_ignoring_sighup = action.sa_handler == SIG_IGN;
}

// UCX, which libmpi loads, installs a SIGHUP handler from a constructor. Only the executable's
// .preinit_array runs before the constructors of shared libraries.
using PreinitFunction = void (*)(int, char**, char**);
[[gnu::used, gnu::section(".preinit_array")]] PreinitFunction preinit_entry = RecordInheritedSighup;

void HandleStopSignal(int signal) {
  // A second SIGINT exits immediately, unless it comes within about a second of the first: one
  // Ctrl-C can be delivered both to the process and to its process group.
  if (time_t first = 0; signal == SIGINT &&
                        !first_sigint_time.compare_exchange_strong(first, time(nullptr)) &&
                        time(nullptr) > first + 1)
    _exit(128 + SIGINT);
  if (signal == SIGUSR1) {
    caught_stop_cause = StopCause::kSigusr1;
  } else if (signal == SIGINT) {
    caught_stop_cause = StopCause::kSigint;
  } else {
    caught_stop_cause = StopCause::kSigterm;
  }
}

}  // namespace

void InitializeSignals() {
  std::signal(SIGHUP, started_ignoring_sighup ? SIG_IGN : SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);
}

const std::atomic<StopCause>& InstallStopSignalHandlers() {
  for (const int signal : {SIGUSR1, SIGTERM, SIGHUP, SIGINT}) {
    if (signal == SIGHUP && started_ignoring_sighup) continue;
    struct sigaction action{};
    action.sa_handler = HandleStopSignal;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
  return caught_stop_cause;
}

}  // namespace baton
