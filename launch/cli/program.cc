#include "launch/program.h"

#include <cstdio>
#include <cstdlib>

#include <c10/util/Exception.h>

#include <algorithm>
#include <filesystem>
#include <format>
#include <new>

#include "base/environment.h"
#include "base/error.h"
#include "base/logging.h"
#include "base/text_bytes.h"
#include "dist/comm/communication_error.h"
#include "dist/world/host_resources.h"
#include "dist/world/world.h"
#include "launch/cli/commands.h"
#include "launch/cli/signals.h"
#include "trainer/ui/log.h"
#include "trainer/ui/terminal.h"

namespace baton {

namespace {

// Warns if mpirun or srun bound this rank to too few CPUs. Without a launcher, the affinity mask is
// the user's own choice.
void WarnAboutCpuBinding(const World& world) {
  if (GetEnvironmentVariable("OMPI_COMM_WORLD_SIZE").empty() &&
      GetEnvironmentVariable("SLURM_STEP_NUM_TASKS").empty())
    return;
  const auto bound_cpu_count = static_cast<int>(std::ranges::count(GetAffinityMask(), '1'));
  if (const auto warning =
          GetBindingWarning(bound_cpu_count, world.local_size(), CountAvailableCpus()))
    LogLine(*warning);
}

int RunProgram(int argc, char** argv) {
  constexpr const char* kOutOfMemoryMessage =
      "out of memory; lower train.micro_batch or eval.batch, or set train.replay=true";
  InitializeLogging();
  InitializeSignals();
  // Install the handlers before MPI_Init, which can take seconds. Other commands save no state.
  StopOptions stop_options;
  if (argc > 1 && (std::string_view(argv[1]) == "train" || std::string_view(argv[1]) == "sweep"))
    stop_options.signal_cause = &InstallStopSignalHandlers();
  const World world;
  const auto abort_job = [&](std::string_view message, int exit_code) -> int {
    if (IsTerminalLoggingEnabled()) ShowStatusLine("");
    world.AbortJob("baton: " + RemoveControlCharacters(message), exit_code);
  };
  try {
    SetTerminalLogging(world.rank() == 0);
    WarnAboutCpuBinding(world);
    const ExitCode result_code = RunCommand(world, stop_options, argc, argv);
    // `train` and `sweep` keep their results in a directory, so a closed stdout is no error for
    // them.
    if (stop_options.signal_cause == nullptr &&
        (std::fflush(stdout) != 0 || std::ferror(stdout) != 0))
      throw UserError("the results could not be written to standard output; is its disk full?");
    world.Barrier();  // Another rank may still fail, and its exit code must prevail.
    return result_code;
  } catch (const UserError& error) {
    return abort_job(error.what(), kUsageError);
  } catch (const std::filesystem::filesystem_error& error) {
    return abort_job(std::format("{}: {}", error.path1().string(), error.code().message()),
                     kUsageError);
  } catch (const std::bad_alloc&) {
    return abort_job(kOutOfMemoryMessage, kUsageError);
  } catch (const c10::OutOfMemoryError& error) {
    return abort_job(std::format("{}\n{}", kOutOfMemoryMessage, error.what_without_backtrace()),
                     kUsageError);
  } catch (const CommunicationError& error) {
    return abort_job(std::format("rank {} on {} lost its connection to another rank: {}",
                                 world.rank(), world.hostname(), error.what()),
                     kRankLost);
  } catch (const std::exception& error) {
    return abort_job(
        std::format("rank {} on {} failed: {}", world.rank(), world.hostname(), error.what()),
        kInternalError);
  }
}

}  // namespace

int Main(int argc, char** argv) {
  const int result_code = RunProgram(argc, argv);
  // Skip static destructors: LibTorch takes 0.1 s to unregister its operators.
  std::fflush(nullptr);
  std::_Exit(result_code);
}

}  // namespace baton
