// The arguments of `baton data`.
#include "launch/cli/command_context.h"
#include "trainer/commands/data.h"

namespace baton {

namespace {

constexpr const char* kSourceHelp =
    "A YAML config, a checkpoint, a run directory, or a backbone for its tokenizer";

}  // namespace

void AddDataCommand(CLI::App& app, CommandContext& context) {
  const std::string show_examples =
      "  baton data show configs/quickstart.yaml --stage 3\n  baton data show runs/two --task qa2 "
      "--length 1k --index 7";
  const std::string export_examples =
      "  baton data export openai-community/gpt2 data.stories=/data/babi data.noise=/data/pg19 "
      "\\\n    --tasks qa1-qa5 --lengths 4k,1M --out long";
  CLI::App* data = context
                       .AddCommand(app, "data", "Show a sample, or export BABILong files", nullptr,
                                   nullptr, show_examples + "\n" + export_examples)
                       ->require_subcommand(1);
  const auto request = std::make_shared<DataRequest>();
  const auto make_callback = [&context,
                              request](void (*command)(const World&, const DataRequest&)) {
    return [&context, request, command] {
      request->model = context.input;
      request->overrides = context.overrides;
      command(context.world, *request);
    };
  };

  CLI::App* show = context.AddSettingsArgument(context.AddCommand(
      *data, "show", "Print a sample with its facts, segment borders and scored tokens", "SOURCE",
      kSourceHelp, show_examples));
  show->add_option("--task", request->tasks, "Its task [drawn from the mix]")
      ->check(ValidateNotEmpty);
  CLI::Option* stage = show->add_option("--stage", request->stage_number,
                                        "A training sample of this stage [the last]")
                           ->check(CLI::Range(1, 1000));
  show->add_option("--length", request->lengths, "A test sample of this length instead")
      ->check(ValidateNotEmpty)
      ->excludes(stage);
  show->add_option("--index", request->sample_index, "Which sample")
      ->check(CLI::Range(0, 1'000'000'000))
      ->capture_default_str();
  show->callback(make_callback(PrintSample));

  CLI::App* export_command = context.AddSettingsArgument(context.AddCommand(
      *data, "export", "Write test samples as BABILong's JSON Lines, for other models", "SOURCE",
      kSourceHelp, export_examples));
  export_command->add_option("--tasks", request->tasks, "Names and ranges [the config's]")
      ->check(ValidateNotEmpty);
  export_command
      ->add_option("--lengths", request->lengths,
                   "Contexts' lengths in tokens, or whole samples' in segments: 16seg")
      ->required()
      ->check(ValidateNotEmpty);
  export_command->add_option("--samples", request->sample_count, "In each file")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  export_command->add_option("--out", request->output_directory, "The directory to write in")
      ->required()
      ->check(ValidateNotEmpty);
  export_command->callback(make_callback(ExportSamples));
}

}  // namespace baton
