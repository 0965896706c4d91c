// Options and helpers that the commands share. Each command is defined in NAME_command.cc.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "dist/world/world.h"
#include "trainer/config/config.h"
#include "trainer/store/stop_listener.h"

namespace baton {

inline constexpr const char* kConfigHelp = "A YAML file, or the first of the settings";
inline constexpr const char* kModelHelp =
    "A checkpoint, a run directory for its best one, or a backbone's hub name or directory";
inline constexpr const char* kCheckpointHelp = "A checkpoint, or a run directory for its best one";

// A CLI11 validator. It keeps an unset shell variable from selecting the working directory or an
// option's default.
std::string ValidateNotEmpty(const std::string& text);

// The parsed values of the common arguments, and the command's exit code.
struct CommandContext {
  // Adds a subcommand with the --v option. Unless `input_name` is null, it has a required
  // positional argument of that name, which is stored in `input`.
  CLI::App* AddCommand(CLI::App& parent, const char* name, const char* description,
                       const char* input_name, const char* input_help, const std::string& examples);
  // Stores the remaining positional arguments in `overrides`. Returns `command`.
  CLI::App* AddSettingsArgument(CLI::App* command);
  // Adds --max-time, which is stored in `stop_options`.
  void AddMaxTimeOption(CLI::App* command);
  static void AddJsonFlag(CLI::App* command, bool& as_json);

  // Reads the config in `input` and `overrides`, and checks it as for a new run.
  Config ReadNewConfig() const;
  // Calls `make_text` on rank 0 only, and writes the result to standard output.
  void Print(const std::function<std::string()>& make_text) const;

  const World& world;
  StopOptions stop_options;
  std::string input;
  std::vector<std::string> overrides;
  std::string output_path;
  bool as_json = false;
  ExitCode exit_code = kSuccess;
};

// Each adds one subcommand to `app`, with a callback that runs it.
void AddAskCommand(CLI::App& app, CommandContext& context);
void AddBenchCommand(CLI::App& app, CommandContext& context);
void AddConfigCommand(CLI::App& app, CommandContext& context);
void AddDataCommand(CLI::App& app, CommandContext& context);
void AddDoctorCommand(CLI::App& app, CommandContext& context);
void AddEvalCommand(CLI::App& app, CommandContext& context);
void AddExportCommand(CLI::App& app, CommandContext& context);
void AddFetchCommand(CLI::App& app, CommandContext& context);
void AddImportCommand(CLI::App& app, CommandContext& context);
void AddInspectCommand(CLI::App& app, CommandContext& context);
void AddPlanCommand(CLI::App& app, CommandContext& context);
void AddReportCommand(CLI::App& app, CommandContext& context);
void AddScoreCommand(CLI::App& app, CommandContext& context);
void AddStatusCommand(CLI::App& app, CommandContext& context);
void AddSweepCommand(CLI::App& app, CommandContext& context);
void AddTrainCommand(CLI::App& app, CommandContext& context);

}  // namespace baton
