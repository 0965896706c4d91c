// The arguments of `baton report`.
#include "base/error.h"
#include "launch/cli/command_context.h"
#include "trainer/report/report.h"

namespace baton {

void AddReportCommand(CLI::App& app, CommandContext& context) {
  CLI::App* report = context.AddSettingsArgument(context.AddCommand(
      app, "report", "Write one HTML page about runs and sweeps", "RUN",
      "The directory of a run or a sweep. Further directories are compared with it",
      "  baton report runs/two\n"
      "  baton report runs/two runs/four --figures paper/figures\n"
      "  baton report runs/two --task qa2 --length 4k --index 7 --out two.html"));
  const auto request = std::make_shared<ReportRequest>();
  report
      ->add_option("--out", request->output_path,
                   "The page [report.html in the directory; comparison.html for several]")
      ->check(ValidateNotEmpty);
  report
      ->add_option(
          "--figures", request->figures_directory,
          "Also write each figure as SVG and CSV, and each table as LaTeX, in this directory")
      ->check(ValidateNotEmpty);
  report->add_option("--task", request->task, "Of the test sample to look into [the first]")
      ->check(ValidateNotEmpty);
  report->add_option("--length", request->length, "Its length [the last stage's]")
      ->check(ValidateNotEmpty);
  report
      ->add_option("--index", request->sample_index,
                   "Which sample [the first whose fact is written to memory]")
      ->check(CLI::Range(0, 1'000'000'000));
  report->callback([&context, request] {
    request->directories = {context.input};
    for (const std::string& argument : context.overrides) {
      if (argument.empty()) throw UserError("a directory's name is empty");
      if (argument.contains('=') && !std::filesystem::is_directory(argument)) {
        request->overrides.push_back(argument);
      } else {
        request->directories.emplace_back(argument);
      }
    }
    WriteReport(context.world, *request);
  });
}

}  // namespace baton
