#include "trainer/sweep/evaluation_check.h"

#include <algorithm>
#include <format>

#include "base/digest.h"
#include "base/file_memo.h"
#include "data/corpus/documents.h"
#include "data/corpus/file_selection.h"
#include "trainer/eval/eval_context.h"
#include "trainer/eval/text_score.h"
#include "trainer/store/checkpoint.h"
#include "trainer/store/trained_model.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Collective. Returns the ScoreEntry::data_digest of the request, or else ComputeTextDigest().
std::string CheckInputs(const EvalContext& context) {
  const EvalRequest& request = context.request;
  if (fs::is_other(request.text_path) ||
      std::ranges::any_of(request.files, [](const fs::path& path) { return fs::is_other(path); }))
    throw UserError("each trial reads the input again, so it can't be a pipe or a device");
  if (!request.text_path.empty())
    return ComputeTextDigest(context.world, context.model_setup, request.text_path);
  return Digest()
      .Update(request.files.empty() ? CheckEvalTasks(context) : CheckEvalFiles(context))
      .FinalizeHex();
}

}  // namespace

std::vector<std::string> ListModelOverrides(const std::vector<std::string>& settings,
                                            const EvalRequest& request) {
  // Setting one of these keys selects its task, which is wrong if the request names other data.
  const auto names_data = [](const std::string& setting) {
    return setting.starts_with("data.text=") || setting.starts_with("data.records=");
  };
  std::vector<std::string> overrides = settings;
  if (!GeneratesSamples(request) || std::ranges::any_of(request.overrides, names_data))
    std::erase_if(overrides, names_data);
  overrides.append_range(GetConfigOverrides(request));
  return overrides;
}

UserError MakeEvaluationError(const Evaluation& evaluation, const UserError& error) {
  if (evaluation.name.empty()) return error;
  return UserError("the evaluation {}: {}", evaluation.name, error.what());
}

std::string ComputeTextDigest(const World& world, const ModelSetup& model_setup,
                              const std::string& text_path) {
  const fs::path memo_directory =
      GetMemoDirectory(CorpusSource::ForText(model_setup.config.data).GetCacheDirectory());
  Digest digest;
  for (const fs::path& path : SelectAllFiles(text_path).files) {
    digest.Update(MemoizeByFile(path, "sha256", memo_directory, [&] {
      return HashFile(path, -1, [&] { world.activity().RecordProgress(); });
    }));
  }
  return digest.FinalizeHex();
}

std::string ComputeEvaluationDigest(const std::string& input_digest, const Config& config) {
  // Stored sweep results depend on this text, including its spellings of auto.
  return Digest()
      .Update(std::format("{} {} {}", input_digest, config.eval.max_answer.value_or(0),
                          config.eval.prompt ? GetEnumName(*config.eval.prompt) : "auto"))
      .FinalizeHex()
      .substr(0, 16);
}

EvaluationChecker::Digests EvaluationChecker::Check(const ModelSetup& trained,
                                                    const std::vector<std::string>& settings,
                                                    const Evaluation& evaluation) try {
  EvalRequest request = evaluation.request;
  request.per_sample_path.clear();  // Spares reading the records' fields.
  std::vector<ConfigDifference> changes;
  const ModelSetup model_setup =
      OverrideTrainedSetup(trained, ListModelOverrides(settings, request), changes);
  if (!request.text_path.empty()) CheckModelScoresText(model_setup, changes);

  const InputKey key(model_setup.config.data, ToStoredOptions(request));
  auto entry = std::ranges::find(input_digests_, key, &std::pair<InputKey, std::string>::first);
  if (entry == input_digests_.end())
    entry = input_digests_.emplace(
        entry, key, CheckInputs({world_, request, model_setup, changes, trained.config}));
  return {entry->second, ComputeEvaluationDigest(entry->second, model_setup.config)};
} catch (const UserError& error) {
  throw MakeEvaluationError(evaluation, error);
}

bool HasValidBestModel(const RunDirectory& run) {
  std::string damage_report;
  if (!fs::exists(run.best_path()) || !IsCheckpointValid(run.best_path(), damage_report))
    return false;
  const std::string digest = CheckpointFile(run.best_path()).backbone_digest();
  return digest.empty() || FindBackboneFileError(run.backbone_path(), digest).empty();
}

bool IsStale(const fs::path& trial_directory, const Evaluation& evaluation,
             const std::string& digest) {
  const TrialResult result = ReadTrialResult(trial_directory, FormatEvalSettings(evaluation));
  if (result.evaluations.empty() || result.evaluations[0].digest.empty()) return false;
  const fs::path directory = GetEvaluationDirectory(trial_directory, evaluation.name);
  const auto is_missing = [&](const std::string& path) {
    return !path.empty() && !fs::exists(directory / path);
  };
  return result.evaluations[0].digest != digest || is_missing(evaluation.request.per_sample_path) ||
         is_missing(evaluation.request.predictions_directory);
}

}  // namespace baton
