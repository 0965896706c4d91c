// The arguments of `baton sweep`.
#include "launch/cli/command_context.h"
#include "trainer/sweep/sweep.h"

namespace baton {

void AddSweepCommand(CLI::App& app, CommandContext& context) {
  CLI::App* sweep = context.AddSettingsArgument(context.AddCommand(
      app, "sweep", "Train and compare many configs; the same command resumes", "SWEEP",
      "A config with a `sweep` section",
      "  mpirun -np 8 baton sweep configs/sweeps/memory-size.yaml --out runs/sizes\n"
      "  baton sweep configs/sweeps/memory-size.yaml --from runs/two --out runs/attached\n"
      "  baton sweep configs/sweeps/curriculum.yaml --list"));
  CLI::Option* out = sweep->add_option("--out", context.output_path, "The sweep's directory")
                         ->check(ValidateNotEmpty);
  const CLI::Option* list = sweep->add_flag("--list", "Only list the trials");
  const auto branch = std::make_shared<BranchRequest>();
  CLI::Option* from =
      sweep
          ->add_option("--from", branch->path,
                       "Start every trial from this checkpoint, or a run's best one")
          ->check(ValidateNotEmpty);
  sweep
      ->add_flag("--weights-only", branch->starts_own_curriculum,
                 "With --from, always start at step 0 and with a new optimizer")
      ->needs(from);
  context.AddMaxTimeOption(sweep);
  CommandContext::AddJsonFlag(sweep, context.as_json);
  sweep->callback([&context, out, list, branch] {
    const SweepRequest request{context.input,        context.overrides, context.output_path,
                               context.stop_options, context.as_json,   *branch};
    if (*list) return context.Print([&] { return ListTrials(request); });
    if (!*out) throw CLI::RequiredError("--out");
    if (!RunSweep(context.world, request)) context.exit_code = kInterrupted;
  });
}

}  // namespace baton
