#include "launch/cli/commands.h"

#include <format>

#include "base/error.h"
#include "base/paths.h"
#include "launch/cli/command_context.h"

namespace baton {

namespace {

// Returns the arguments in reverse order, as CLI11 takes them. Expands a leading ~, also in
// --out=~/x, where a shell does not.
std::vector<std::string> ExpandArguments(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int index = argc - 1; index > 0; --index) {
    const std::string_view argument = argv[index];
    const size_t value_offset = argument.starts_with("--") ? argument.find('=') + 1 : 0;
    arguments.push_back(std::string(argument.substr(0, value_offset)) +
                        ExpandHome(argument.substr(value_offset)));
  }
  return arguments;
}

}  // namespace

ExitCode RunCommand(const World& world, const StopOptions& stop_options, int argc, char** argv) {
  CommandContext context{world, stop_options};
  CLI::App app("Trains memory-augmented transformers on very long sequences.", "baton");
  app.set_version_flag("--version", "baton " BATON_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  // In the order of --help.
  for (const auto add_command :
       {AddTrainCommand, AddSweepCommand, AddStatusCommand, AddReportCommand, AddPlanCommand,
        AddBenchCommand, AddDoctorCommand, AddEvalCommand, AddScoreCommand, AddAskCommand,
        AddInspectCommand, AddImportCommand, AddExportCommand, AddDataCommand, AddFetchCommand,
        AddConfigCommand})
    add_command(app, context);
  try {
    app.parse(ExpandArguments(argc, argv));
    if (app.get_subcommands().empty()) throw UserError("name a command\n\n{}", app.help());
  } catch (const CLI::CallForVersion& version) {
    context.Print([&] { return std::format("{}\n", version.what()); });
  } catch (const CLI::Success&) {
    context.Print([&] { return app.help(); });
  } catch (const CLI::ParseError& error) {
    std::string_view message = error.what();
    if (message.starts_with("baton: ")) message.remove_prefix(std::size("baton:"));
    throw UserError("{} (see --help)", message);
  }
  return context.exit_code;
}

}  // namespace baton
