// The arguments of `baton train`.
#include "launch/cli/command_context.h"
#include "trainer/config/parse.h"
#include "trainer/train.h"

namespace baton {

void AddTrainCommand(CLI::App& app, CommandContext& context) {
  CLI::App* train = context.AddSettingsArgument(context.AddCommand(
      app, "train", "Train through a curriculum; the same command resumes", "CONFIG", kConfigHelp,
      "  mpirun -np 2 baton train configs/quickstart.yaml seed=2 --out runs/two\n"
      "  baton train runs/two/config.yaml train.lr=5e-4 --out runs/slow \\\n"
      "    --from runs/two/checkpoints/stage-3.h5\n"
      "  baton train configs/quickstart.yaml model.memory.kind=armt --from runs/two \\\n"
      "    --out runs/armt\n\n"
      "It exits with 0 when finished, and with 75 when it has saved and stopped for SIGUSR1,\n"
      "SIGTERM, Ctrl-C, a file named STOP in the run's directory, or --max-time."));
  train->add_option("--out", context.output_path, "The run's directory")
      ->required()
      ->check(ValidateNotEmpty);
  const auto request = std::make_shared<TrainRequest>();
  CLI::Option* from = train
                          ->add_option("--from", request->branch_source,
                                       "Branch from this checkpoint, or a run's best one")
                          ->check(ValidateNotEmpty);
  train
      ->add_flag("--weights-only", request->starts_own_curriculum,
                 "With --from, always start at step 0 and with a new optimizer")
      ->needs(from);
  context.AddMaxTimeOption(train);
  train->callback([&context, request] {
    request->output_directory = context.output_path;
    request->stop_options = context.stop_options;
    if (!RunTraining(context.world, ReadConfig(context.input, context.overrides), *request))
      context.exit_code = kInterrupted;
  });
}

}  // namespace baton
