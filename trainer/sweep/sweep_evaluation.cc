#include "trainer/sweep/sweep_evaluation.h"

#include <nlohmann/json.hpp>
#include <random>

#include "base/paths.h"
#include "base/strings.h"
#include "trainer/eval/per_sample.h"
#include "trainer/store/checkpoint.h"
#include "trainer/store/run_directory.h"
#include "trainer/sweep/added_evaluation.h"
#include "trainer/sweep/evaluation_check.h"
#include "trainer/sweep/evaluation_queue.h"
#include "trainer/sweep/study_files.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Removes and returns the overrides that describe this job's machine. A sweep doesn't store them.
std::vector<std::string> ExtractMachineSettings(std::vector<std::string>& overrides) {
  const auto is_machine_setting = [](const std::string& setting) {
    return std::ranges::any_of(
        std::array{"device=", "cuda_graphs=", "data.cache=", "eval.batch=", "dist."},
        [&](const char* prefix) { return setting.starts_with(prefix); });
  };
  const auto settings =
      std::ranges::to<std::vector>(overrides | std::views::filter(is_machine_setting));
  std::erase_if(overrides, is_machine_setting);
  return settings;
}

// Collective. Returns the trials that rank 0 finds trained, and logs the others. On the other ranks
// they have only their names, directories and labels.
std::vector<StudyTrial> ListTrainedTrials(const World& world, const fs::path& directory) {
  std::vector<StudyTrial> trials;
  nlohmann::json message = nlohmann::json::array();
  if (world.rank() == 0) {
    for (const StudyTrial& trial : ReadStudyTrials(directory, ReadSweepManifest(directory))) {
      const TrialResult stored = ReadTrialResult(trial.directory);
      if (IsTrained(stored)) {
        trials.push_back(trial);
        message.push_back({trial.name, trial.labels});
      } else {
        Log("{} is skipped, because its state is {}; `baton sweep` will train and evaluate it",
            trial.name, GetStateName(stored.state));
      }
    }
  }
  message = nlohmann::json::parse(world.Broadcast(message.dump()));
  if (message.empty()) throw UserError("{} has no trained trial yet", directory.string());
  if (world.rank() == 0) return trials;
  for (const nlohmann::json& entry : message) {
    const std::string name = entry[0];
    trials.push_back({name, directory / name, entry[1].get<std::vector<std::string>>()});
  }
  return trials;
}

// Collective. Checks `request` against one trial of each setting. Returns the digests of the
// evaluation by the settings' labels.
std::map<std::vector<std::string>, std::string> CheckTrials(
    const World& world, std::span<const StudyTrial> trials,
    const std::vector<std::string>& settings, const EvalRequest& request) {
  EvaluationChecker checker(world);
  std::map<std::vector<std::string>, std::string> digests;
  for (const StudyTrial& trial : trials) {
    const RunDirectory run(trial.directory);
    if (digests.contains(trial.labels) ||
        !world.AllReduceAny(world.rank() == 0 && HasValidBestModel(run)))
      continue;
    const ModelSetup trained = Checkpoint(run.best_path()).ReadModelSetup();
    try {
      digests[trial.labels] = checker.Check(trained, settings, {.request = request}).evaluation;
    } catch (const UserError& error) {
      throw UserError("{}: {}", trial.name, error.what());
    }
  }
  return digests;
}

// Writes the outputs of `request` for the trials that have the scores of `evaluation`, and prints
// the tables. Then throws UserError if a trial failed under `launch_id`.
void PublishEvaluation(const EvalRequest& request, const Evaluation& evaluation,
                       std::span<const StudyTrial> trials, const std::string& launch_id) {
  const SweepManifest manifest = ReadSweepManifest(request.model);
  std::vector<StudyTrial> scored_trials;
  std::vector<StudyTrial> failed_trials;
  for (const StudyTrial& trial : trials) {
    const TrialResult result = ReadTrialResult(trial.directory, FormatEvalSettings(evaluation));
    if (!result.evaluations.empty()) {
      scored_trials.push_back(trial);
    } else if (result.launch_id == launch_id) {
      failed_trials.emplace_back(trial).result = result;
    }
  }
  if (!request.per_sample_path.empty()) {
    CheckPerSamplePath(request.per_sample_path);
    JoinPerSampleFiles(scored_trials, manifest.axes, evaluation.name, request.per_sample_path);
  }
  if (!request.predictions_directory.empty())
    CopyPredictions(scored_trials, evaluation.name, request.predictions_directory);
  PublishSweepResults(request.model, manifest, request.json);
  if (!failed_trials.empty()) throw MakeFailedTrialsError(failed_trials);
}

}  // namespace

void RunSweepEvalCommand(const World& world, const SweepEvalRequest& request) {
  const fs::path directory = request.eval.model;
  if (!request.removed_name.empty()) {
    if (!ToStoredOptions(request.eval).empty())
      throw UserError("--remove evaluates nothing, so it takes no evaluation options or settings");
    if (world.rank() > 0) return;
    RemoveSweepEvaluation(directory, ParseEvaluationName(request.removed_name));
    PublishSweepResults(directory, ReadSweepManifest(directory), request.eval.json);
    return;
  }
  const std::string name = request.name.empty() ? "" : ParseEvaluationName(request.name);
  Evaluation evaluation{.request = NormalizeRequest(request.eval)};
  const std::vector<std::string> settings = ExtractMachineSettings(evaluation.request.overrides);
  const std::vector<StudyTrial> trials = ListTrainedTrials(world, directory);
  const auto digests = CheckTrials(world, trials, settings, evaluation.request);

  if (world.rank() == 0) {
    if (!request.eval.per_sample_path.empty()) CheckPerSamplePath(request.eval.per_sample_path);
    if (!request.eval.predictions_directory.empty())
      CreateDirectories(request.eval.predictions_directory);
    evaluation = AddSweepEvaluation(directory, name, evaluation.request);
    Log("the evaluation {} has {}{}", evaluation.name, DescribeEvaluation(evaluation.request),
        ToManifestEntry(evaluation).uses_test_split
            ? "; to choose between settings, add --held-out, which leaves the test split unused"
            : "");
    std::vector<StaleEvaluation> stale;
    for (const StudyTrial& trial : trials) {
      const auto digest = digests.find(trial.labels);
      if (digest != digests.end() && IsStale(trial.directory, evaluation, digest->second))
        stale.push_back({trial.directory, evaluation.name});
    }
    RemoveStaleEvaluations(stale);
  }
  evaluation.name = world.Broadcast(evaluation.name);
  const nlohmann::json options = ToStoredOptions(evaluation.request);
  evaluation.request = FromStoredOptions(
      nlohmann::json::parse(world.Broadcast(options.dump())).get<StoredOptions>());

  const std::string launch_id = world.Broadcast(std::to_string(std::random_device()()));
  EvaluateTrials(world, trials, evaluation, settings, launch_id);
  if (world.rank() == 0) PublishEvaluation(request.eval, evaluation, trials, launch_id);
}

}  // namespace baton
