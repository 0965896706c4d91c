#include "launch/cli/command_context.h"

#include <cstdio>

#include "base/logging.h"
#include "base/text_bytes.h"
#include "trainer/config/defaults.h"
#include "trainer/config/parse.h"
#include "trainer/config/value_types.h"

namespace baton {

std::string ValidateNotEmpty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

CLI::App* CommandContext::AddCommand(CLI::App& parent, const char* name, const char* description,
                                     const char* input_name, const char* input_help,
                                     const std::string& examples) {
  CLI::App* command = parent.add_subcommand(name, description)->footer("Examples:\n" + examples);
  if (input_name != nullptr)
    command->add_option(input_name, input, input_help)->required()->check(ValidateNotEmpty);
  command
      ->add_option_function<int>(
          "--v", SetVerbosity,
          "Debug verbosity (1: each stage, 2: each step), in a run's logs/ or on standard error")
      ->check(CLI::Range(0, 9))
      ->group("LOGGING");
  return command;
}

CLI::App* CommandContext::AddSettingsArgument(CLI::App* command) {
  command->add_option("SETTINGS", overrides, "Each as key=value; `baton config` lists the keys");
  return command;
}

void CommandContext::AddMaxTimeOption(CLI::App* command) {
  const auto set_max_time = [this](const std::string& text) {
    stop_options.max_seconds = ParseValue(MakeDurationType(0), text, "--max-time: ");
  };
  command->add_option_function<std::string>("--max-time", set_max_time,
                                            "Save and stop after this long, such as 90m or 23.5h");
}

void CommandContext::AddJsonFlag(CLI::App* command, bool& as_json) {
  command->add_flag("--json", as_json, "Print JSON, one object a line");
}

Config CommandContext::ReadNewConfig() const {
  Config config = ReadConfig(input, overrides);
  CheckDataPathsAreUsed(config);
  return config;
}

void CommandContext::Print(const std::function<std::string()>& make_text) const {
  if (world.rank() != 0) return;
  const std::string text = RemoveControlCharacters(make_text());
  // Unlike std::print, this does not throw. RunProgram() reports a write error as a UserError.
  std::fwrite(text.data(), 1, text.size(), stdout);
}

}  // namespace baton
