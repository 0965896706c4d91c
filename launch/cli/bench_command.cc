// The arguments of `baton bench`.
#include "launch/cli/command_context.h"
#include "trainer/commands/bench.h"

namespace baton {

void AddBenchCommand(CLI::App& app, CommandContext& context) {
  CLI::App* bench = context.AddSettingsArgument(context.AddCommand(
      app, "bench", "Time training, evaluation or generation at a config's last stage", "CONFIG",
      kConfigHelp, "  baton bench configs/bench/gpt2.yaml precision=fp32 --job eval"));
  const auto request = std::make_shared<BenchRequest>();
  std::vector<std::string> job_names;
  job_names.reserve(kEnumNames<BenchJobKind>.size());
  for (const auto& entry : kEnumNames<BenchJobKind>) job_names.emplace_back(entry.name);
  bench
      ->add_option_function<std::string>(
          "--job",
          [request](const std::string& name) {
            request->job = ParseEnum<BenchJobKind>(name).value();
          },
          "What to time")
      ->check(CLI::IsMember(job_names))
      ->default_str(std::string(GetEnumName(request->job)));
  bench->add_option("--steps", request->step_count, "Steps to time, after a warm-up")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  bench
      ->add_option("--trace", request->trace_path,
                   "Write one more step's timeline here, for Perfetto")
      ->check(ValidateNotEmpty);
  CommandContext::AddJsonFlag(bench, request->print_json);
  bench->callback(
      [&context, request] { RunBenchCommand(context.world, context.ReadNewConfig(), *request); });
}

}  // namespace baton
