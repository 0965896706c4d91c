// The arguments of `baton export`.
#include "launch/cli/command_context.h"
#include "trainer/commands/export.h"

namespace baton {

void AddExportCommand(CLI::App& app, CommandContext& context) {
  CLI::App* command = context.AddCommand(
      app, "export", "Write a model for transformers, peft, or the RMT or ARMT authors' code",
      "MODEL", kCheckpointHelp,
      "  baton export runs/two --out two\n  baton export runs/lora --format peft --out adapter");
  const auto request = std::make_shared<ExportRequest>();
  command->add_option("--out", context.output_path, "The directory to write")
      ->required()
      ->check(ValidateNotEmpty);
  std::vector<std::string> format_names;
  format_names.reserve(kEnumNames<ExportFormat>.size());
  for (const auto& entry : kEnumNames<ExportFormat>) format_names.emplace_back(entry.name);
  command
      ->add_option_function<std::string>(
          "--format",
          [request](const std::string& name) {
            request->format = ParseEnum<ExportFormat>(name).value();
          },
          "The library that is to load the model")
      ->check(CLI::IsMember(format_names))
      ->default_str(std::string(GetEnumName(request->format)));
  command
      ->add_option(
          "--base", request->base_name,
          "With --format peft: the base model's hub name or directory, if not model.pretrained")
      ->check(ValidateNotEmpty);
  command->callback([&context, request] {
    if (context.world.rank() == 0) ExportModel(context.input, *request, context.output_path);
  });
}

}  // namespace baton
