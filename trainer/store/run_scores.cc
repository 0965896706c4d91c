#include "trainer/store/run_scores.h"

#include "trainer/config/describe.h"
#include "trainer/store/run_cost.h"
#include "trainer/store/tensorboard_writer.h"

namespace baton {

void WriteRunScores(const RunDirectory& run, const Config& config,
                    const TrainingProgress& progress) {
  std::map<std::string, std::string> hyperparameters = {{"seed", std::to_string(config.seed)}};
  // With the same kind, CompareConfigs() includes the memory's own keys.
  Config defaults;
  defaults.model.memory.kind = config.model.memory.kind;
  hyperparameters["model.memory.kind"] = config.model.memory.kind;
  for (const ConfigDifference& difference : CompareConfigs(defaults, config))
    hyperparameters[difference.key] = difference.after;
  std::map<std::string, double> scores = ListCostValues(ReadRunCost(run));
  scores["validation"] = progress.best_score;
  WriteFinalScores(run.root(), hyperparameters, progress.step, scores);
}

}  // namespace baton
