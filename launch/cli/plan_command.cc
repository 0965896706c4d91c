// The arguments of `baton plan`.
#include "launch/cli/command_context.h"
#include "trainer/commands/plan.h"

namespace baton {

void AddPlanCommand(CLI::App& app, CommandContext& context) {
  CLI::App* plan = context.AddSettingsArgument(
      context.AddCommand(app, "plan", "Show each stage's layout, memory and time, without training",
                         "CONFIG", kConfigHelp,
                         "  baton plan configs/quickstart.yaml --ranks 2\n"
                         "  baton plan configs/gpt2-qa1.yaml dist.profile=h100 --ranks 64"));
  const auto request = std::make_shared<PlanRequest>();
  plan->add_option("--ranks", request->world_size, "The ranks to plan for")
      ->check(CLI::Range(1, 4096))
      ->capture_default_str();
  CommandContext::AddJsonFlag(plan, request->print_json);
  plan->callback(
      [&context, request] { RunPlanCommand(context.world, context.ReadNewConfig(), *request); });
}

}  // namespace baton
