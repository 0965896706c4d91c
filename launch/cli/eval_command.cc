// The arguments of `baton eval`.
#include <map>

#include "base/error.h"
#include "launch/cli/command_context.h"
#include "trainer/eval/eval_options.h"
#include "trainer/sweep/manifest.h"
#include "trainer/sweep/sweep_evaluation.h"

namespace baton {
namespace {

CLI::Option* AddEvalOption(CLI::App& command, const EvalOption& option, EvalRequest& request) {
  const auto set_value = [&](const std::string& text) {
    try {
      option.set(request, text);
    } catch (const UserError& error) {
      throw CLI::ValidationError(option.flag, error.what());
    }
  };
  if (option.kind == EvalOption::Kind::kFlag) {
    const auto set_flag = [&option, set_value] { set_value(option.implied_value); };
    return command.add_flag_callback(option.flag, set_flag, option.help);
  }
  if (option.kind != EvalOption::Kind::kList)
    return command.add_option_function<std::string>(option.flag, set_value, option.help);
  const auto set_values = [set_value](const std::vector<std::string>& texts) {
    std::ranges::for_each(texts, set_value);
  };
  return command
      .add_option_function<std::vector<std::string>>(option.flag, set_values, option.help)
      ->allow_extra_args(false);
}

}  // namespace

void AddEvalCommand(CLI::App& app, CommandContext& context) {
  CLI::App* eval = context.AddSettingsArgument(context.AddCommand(
      app, "eval", "Score a model by task and length, on released files, or on a text", "MODEL",
      "A checkpoint, a run directory for its best one, a backbone's hub name or directory, or a "
      "sweep directory for all its trials",
      "  mpirun -np 8 baton eval runs/two --tasks qa1-qa10 --lengths 0k,4k,1M:20\n"
      "  baton eval runs/two --file qa1-8k.jsonl\n"
      "  baton eval runs/two --text book.txt\n"
      "  baton eval runs/two --text book.txt --by-segment\n"
      "  baton eval sweeps/memory --lengths 16seg --blank-memory --name blank"));
  const auto request = std::make_shared<SweepEvalRequest>();
  auto* remove = eval->add_option("--remove", request->removed_name,
                                  "Remove the evaluation that this command added under that name");
  auto* name = eval->add_option("--name", request->name,
                                "The evaluation's name in the tables [from its options]")
                   ->excludes(remove);
  for (CLI::Option* option : {remove, name}) option->check(ValidateNotEmpty)->group("SWEEPS");
  std::map<std::string, CLI::Option*> options_by_key;
  for (const EvalOption& option : ListEvalOptions()) {
    CLI::Option* added = options_by_key[option.key] = AddEvalOption(*eval, option, request->eval);
    for (const std::string& key : option.excluded_keys) added->excludes(options_by_key.at(key));
    for (const std::string& key : option.required_keys) added->needs(options_by_key.at(key));
  }
  CommandContext::AddJsonFlag(eval, request->eval.json);
  eval->callback([&context, request] {
    request->eval.model = context.input;
    request->eval.overrides = context.overrides;
    if (context.world.AllReduceAny(IsSweepDirectory(context.input))) {
      RunSweepEvalCommand(context.world, *request);
    } else if (request->name.empty() && request->removed_name.empty()) {
      RunEvalCommand(context.world, request->eval);
    } else {
      throw UserError("--name and --remove need a sweep directory, and {} has no sweep.json",
                      context.input);
    }
  });
}

}  // namespace baton
