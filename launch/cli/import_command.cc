// The arguments of `baton import`.
#include "launch/cli/command_context.h"
#include "trainer/commands/import.h"

namespace baton {

void AddImportCommand(CLI::App& app, CommandContext& context) {
  CLI::App* import = context.AddSettingsArgument(context.AddCommand(
      app, "import", "Convert an export, a peft adapter, or the RMT or ARMT authors' checkpoint",
      "DIRECTORY",
      "A directory with model.safetensors, pytorch_model.bin or adapter_config.json, or a weight "
      "file",
      "  baton import adapter --out tuned.h5\n"
      "  baton import rmt-run --out rmt.h5 model.segment=512 "
      "model.pretrained=openai-community/gpt2"));
  import->add_option("--out", context.output_path, "The checkpoint to write")
      ->required()
      ->check(ValidateNotEmpty);
  import->callback([&] {
    if (context.world.rank() == 0)
      ImportModel(context.input, context.overrides, context.output_path);
  });
}

}  // namespace baton
