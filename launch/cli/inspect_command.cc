// The arguments of `baton inspect`.
#include "launch/cli/command_context.h"
#include "trainer/commands/inspect.h"

namespace baton {

void AddInspectCommand(CLI::App& app, CommandContext& context) {
  CLI::App* inspect = context.AddCommand(
      app, "inspect", "Verify a checkpoint and list what it holds", "MODEL", kCheckpointHelp,
      "  baton inspect runs/two/checkpoints/stage-3.h5\n"
      "  baton inspect rmt.h5 --config >rmt.yaml");
  CommandContext::AddJsonFlag(inspect, context.as_json);
  const CLI::Option* config =
      inspect->add_flag("--config", "Print only its config, as YAML")->excludes("--json");
  inspect->callback([&context, config] {
    InspectFormat format = context.as_json ? InspectFormat::kJson : InspectFormat::kTable;
    if (*config) format = InspectFormat::kConfig;
    context.Print([&] { return InspectCheckpoint(context.input, format); });
  });
}

}  // namespace baton
