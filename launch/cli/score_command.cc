// The arguments of `baton score`.
#include "launch/cli/command_context.h"
#include "trainer/eval/predictions.h"
#include "trainer/ui/json_line.h"

namespace baton {

void AddScoreCommand(CLI::App& app, CommandContext& context) {
  CLI::App* score = context.AddCommand(
      app, "score", "Score any model's predictions, in the leaderboard's CSV form", nullptr,
      nullptr,
      "  baton score predictions/\n"
      "  baton score gpt4/answers.csv --task qa2");
  const auto files = std::make_shared<std::vector<std::string>>();
  const auto task = std::make_shared<std::string>();
  score
      ->add_option("FILES", *files,
                   "CSV with the columns target, output and question, or directories of them")
      ->required();
  score->add_option("--task", *task, "The files' task [from their names, or else the questions]")
      ->check(ValidateNotEmpty);
  const auto group_fields = std::make_shared<std::vector<std::string>>();
  score
      ->add_option("--group-by", *group_fields,
                   "Add the scores by each value of a column; repeatable")
      ->allow_extra_args(false)
      ->check(ValidateNotEmpty);
  CommandContext::AddJsonFlag(score, context.as_json);
  score->callback([&context, files, task, group_fields] {
    context.Print([&] {
      const std::vector<ScoreEntry> entries = ScorePredictions(*files, *task, *group_fields);
      std::string lines;
      for (const ScoreEntry& entry : entries) lines += FormatJsonLine(ToJson(entry));
      return context.as_json ? lines : FormatTable(entries, /*by_position=*/false);
    });
  });
}

}  // namespace baton
