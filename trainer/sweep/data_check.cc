#include "trainer/sweep/data_check.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>

#include "base/files.h"
#include "data/corpus/data_path.h"
#include "trainer/config/describe.h"
#include "trainer/eval/eval_length.h"
#include "trainer/setup/rank_check.h"
#include "trainer/store/run_directory.h"
#include "trainer/sweep/evaluation_check.h"
#include "trainer/sweep/trained_stages.h"
#include "trainer/sweep/trial_setups.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Returns the name and size of each data file that `path` selects, one per line.
std::string DescribeFiles(const fs::path& path) try {
  const auto [root, files, skipped_files] = ExpandDataPath(path, kDataExtensions);
  std::string listing;
  for (const fs::path& file : files)
    listing += std::format("{} {}\n", file.lexically_relative(root).string(), fs::file_size(file));
  return listing;
} catch (const std::runtime_error&) {
  return "";  // The trials that use `path` report the error.
}

// Groups of ranks train independently, so no later check compares their trials or data files.
void CheckRanksAgreeOnTrials(const World& world, const TrialSet& trial_set) {
  std::string directories, files;
  std::set<std::string> seen = {std::string(kBuiltin)};
  for (const Trial& trial : trial_set.trials) {
    directories += trial.directory + "\n";
    const DataOptions& data = trial.config.data;
    for (const PathMix& paths :
         {PathMix{{data.stories}, {data.noise}}, data.text_paths, data.records_paths}) {
      for (const WeightedPath& source : paths) {
        if (seen.insert(source.path).second) files += DescribeFiles(source.path);
      }
    }
  }
  CheckRanksAgree(world, "the list of trials", directories);
  CheckRanksAgree(world, "the data", files);
}

// Returns true if `run` stores an evaluation with `data_digest`. This is for results of Baton
// 0.5.0, which have no evaluation_digest.
bool HasStoredEvaluation(const RunDirectory& run, const std::string& data_digest) {
  std::error_code ignored_error;
  for (const fs::path& file : fs::directory_iterator(run.eval_directory(), ignored_error)) {
    if (file.extension() == ".json" && ReadTextFile(file, 64 << 20).contains(data_digest))
      return true;
  }
  return false;
}

// Returns true if `evaluation` asks for no more than the trial's validation does, so that training
// finds its errors at once. A pair task's data limits its lengths.
bool IsLikeValidation(const Evaluation& evaluation, const Config& config) {
  const EvalRequest& request = evaluation.request;
  return request.held_out && request.tasks.empty() && request.overrides.empty() &&
         request.group_fields.empty() &&
         request.sample_count * std::ssize(config.data.tasks) <= kMaxSamplesPerLength &&
         std::ranges::none_of(config.data.tasks, IsPairTask, &WeightedTask::name);
}

// Collective. Checks `evaluation` against each trial. On rank 0, returns its stale results.
std::vector<StaleEvaluation> CheckEvaluation(const Evaluation& evaluation,
                                             const TrialSet& trial_set,
                                             const fs::path& sweep_directory, TrialSetups& setups,
                                             EvaluationChecker& checker) {
  std::map<std::vector<std::string>, EvaluationChecker::Digests> digests;  // By the labels.
  std::vector<StaleEvaluation> stale, without_digest;
  bool has_pending = false;
  for (const Trial& trial : trial_set.trials) {
    if (trial.shared_stage_count > 0) continue;
    if (!digests.contains(trial.labels)) {
      if (!IsLikeValidation(evaluation, trial.config)) setups.AddUntrained(trial);
      if (const std::optional<ModelSetup> model_setup = setups.Get(trial))
        digests[trial.labels] =
            checker.Check(*model_setup, GetEvaluationSettings(trial.config), evaluation);
    }
    if (checker.world().rank() > 0) continue;
    const RunDirectory run(sweep_directory / trial.directory);
    const TrialResult result = ReadTrialResult(run.root(), FormatEvalSettings(evaluation));
    const auto digest = digests.find(trial.labels);
    if (result.evaluations.empty() || digest == digests.end()) {
      has_pending = true;
    } else if (result.evaluations[0].digest.empty()) {
      (HasStoredEvaluation(run, digest->second.input) ? without_digest : stale)
          .push_back({run.root(), evaluation.name});
    } else if (IsStale(run.root(), evaluation, digest->second.evaluation)) {
      stale.push_back({run.root(), evaluation.name});
    }
  }
  // Unlike Baton 0.5.0, this release varies the context lengths, so the scores are not comparable.
  // If any trial will be evaluated, those of 0.5.0 are evaluated again too.
  if (has_pending || !stale.empty()) stale.append_range(without_digest);
  return stale;
}

}  // namespace

std::vector<StaleEvaluation> CheckSweepData(const World& world, const TrialSet& trial_set,
                                            const fs::path& sweep_directory) {
  if (world.size() > 1) CheckRanksAgreeOnTrials(world, trial_set);
  CheckRanksAgree(world, "the list of evaluations", FormatEvalSettings(trial_set.spec));
  TrialSetups setups(world, trial_set);
  for (const Trial& trial : trial_set.trials)
    setups.AddTrained(trial, RunDirectory(sweep_directory / trial.directory));
  EvaluationChecker checker(world);
  std::vector<StaleEvaluation> stale;
  for (const Evaluation& evaluation : trial_set.spec.evaluations) {
    try {
      stale.append_range(CheckEvaluation(evaluation, trial_set, sweep_directory, setups, checker));
    } catch (const UserError& error) {
      if (!evaluation.is_added) throw;
      throw UserError("{}\nTo go on without it, run: baton eval {} --remove {}", error.what(),
                      sweep_directory.string(), evaluation.name);
    }
  }
  return stale;
}

void FilterFormerRuns(const World& world, const fs::path& sweep_directory, TrialSet& trial_set) {
  std::erase_if(trial_set.former_runs, [&](const Trial& former) {
    const auto could_copy = [&](const Trial& trial) {
      return trial.stage_signatures[0].start == former.stage_signatures[0].start &&
             HasSameDataPaths(trial.config.data, former.config.data) &&
             !RunDirectory(sweep_directory / trial.directory).HasStarted();
    };
    const RunDirectory run(sweep_directory / former.directory);
    return !world.AllReduceAny(world.rank() == 0 &&
                               std::ranges::any_of(trial_set.trials, could_copy) &&
                               HasValidBestModel(run)) ||
           !ReadSetupIfDataIsUnchanged(world, former, run);
  });
}

}  // namespace baton
