// The arguments of `baton status`.
#include "launch/cli/command_context.h"
#include "trainer/store/run_status.h"
#include "trainer/sweep/results.h"

namespace baton {

void AddStatusCommand(CLI::App& app, CommandContext& context) {
  CLI::App* status =
      context.AddCommand(app, "status", "Show where a run stands, and whether it is alive", "RUN",
                         "A run's directory, or a sweep's", "  baton status runs/two");
  CommandContext::AddJsonFlag(status, context.as_json);
  status->callback([&context] {
    context.Print([&] {
      return IsSweepDirectory(context.input) ? FormatSweepStatus(context.input, context.as_json)
                                             : FormatRunStatus(context.input, context.as_json);
    });
  });
}

}  // namespace baton
