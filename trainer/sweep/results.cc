#include "trainer/sweep/results.h"

#include <format>
#include <set>
#include <utility>

#include "base/files.h"
#include "base/json/fields.h"
#include "base/strings.h"
#include "trainer/store/run_lock.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"

namespace baton {

// Files store the state's name, and "" for kUnfinished.
NLOHMANN_JSON_SERIALIZE_ENUM(TrialState,
                             {{TrialState::kUnfinished, ""},
                              {TrialState::kFinished, GetStateName(TrialState::kFinished)},
                              {TrialState::kGaveUp, GetStateName(TrialState::kGaveUp)},
                              {TrialState::kStopped, GetStateName(TrialState::kStopped)},
                              {TrialState::kFailed, GetStateName(TrialState::kFailed)}})

NLOHMANN_JSON_SERIALIZE_ENUM(Metric, {{Metric::kExactMatch, "exact_match"},
                                      {Metric::kSymbols, "symbol_accuracy"},
                                      {Metric::kBitsPerByte, "bits_per_byte"},
                                      {Metric::kTokenF1, "token_f1"},
                                      {Metric::kRougeL, "rouge_l"},
                                      {Metric::kRecall, "recall"}})

template <>
constexpr auto kJsonFields<Score> = std::tuple(
    JsonField("evaluation", &Score::evaluation), JsonField("task", &Score::task),
    JsonField("length", &Score::length), JsonField("metric", &Score::metric),
    JsonField("group_field", &Score::group_field), JsonField("group_value", &Score::group_value),
    JsonField("value", &Score::value), JsonField("samples", &Score::sample_count));

template <>
constexpr auto kJsonFields<CompletedEvaluation> =
    std::tuple(JsonField("name", &CompletedEvaluation::name),
               JsonField("settings", &CompletedEvaluation::settings),
               JsonField("digest", &CompletedEvaluation::digest));

template <>
constexpr auto kJsonFields<RunCost> = std::tuple(
    JsonField("tokens", &RunCost::token_count), JsonField("seconds", &RunCost::train_seconds),
    JsonField("parameters", &RunCost::parameter_count),
    JsonField("trainable_parameters", &RunCost::trainable_parameter_count),
    JsonField("state_size", &RunCost::state_size));

template <>
constexpr auto kJsonFields<TrialResult> = std::tuple(
    JsonField("state", &TrialResult::state), JsonField("message", &TrialResult::message),
    JsonField("launch", &TrialResult::launch_id), JsonField("steps", &TrialResult::step_count),
    JsonField("validation", &TrialResult::validation_accuracy),
    JsonField("diverged", &TrialResult::has_diverged),
    JsonField("stages", &TrialResult::trained_stage_count), JsonField("cost", &TrialResult::cost),
    JsonField("evaluations", &TrialResult::evaluations), JsonField("scores", &TrialResult::scores));

namespace {

namespace fs = std::filesystem;

// Converts a result from before named evaluations, whose scores are pairs of column name and value.
void MigrateResult(nlohmann::ordered_json& json) {
  std::vector<Score> scores;
  for (const nlohmann::ordered_json& pair : json.at("scores")) {
    const std::string column = pair.at(0);
    scores.push_back({.task = column.substr(0, column.find_first_of(" @")),
                      .length = column.substr(column.find('@') + 1),
                      .metric = column.contains(" bits@")      ? Metric::kBitsPerByte
                                : column.contains(" symbols@") ? Metric::kSymbols
                                                               : Metric::kExactMatch,
                      .value = pair.at(1)});
  }
  json["scores"] = scores;
  std::vector<CompletedEvaluation> evaluations;
  if (json.at("state").get<TrialState>() != TrialState::kFailed)
    evaluations.push_back({"", json.at("evaluated"), json.value("evaluation_digest", "")});
  json["evaluations"] = evaluations;
  json.emplace("diverged", false);
  json["stages"] = 0;
  json["cost"] = RunCost();
}

TrialResult SelectEvaluations(const TrialResult& stored, const std::string& eval_settings) {
  TrialResult result = stored;
  result.evaluations.clear();
  result.scores.clear();
  for (const std::string_view settings : SplitString(eval_settings, '\n')) {
    const auto found =
        std::ranges::find(stored.evaluations, settings, &CompletedEvaluation::settings);
    if (found == stored.evaluations.end()) {
      if (result.state != TrialState::kFailed) result.state = TrialState::kUnfinished;
      continue;
    }
    result.evaluations.push_back(*found);
    std::ranges::copy_if(stored.scores, std::back_inserter(result.scores),
                         [&](const Score& score) { return score.evaluation == found->name; });
  }
  return result;
}

// Returns the state that `baton status` shows for the trial in `trial_directory`.
std::string DescribeTrialState(const fs::path& trial_directory, TrialState state) {
  if (FindLockHolder(trial_directory)) return "running";
  if (state != TrialState::kUnfinished) return GetStateName(state);
  return fs::exists(trial_directory) ? "not running" : "waiting";
}

}  // namespace

std::string GetStateName(TrialState state) {
  switch (state) {
    case TrialState::kUnfinished:
      return "unfinished";
    case TrialState::kFinished:
      return "finished";
    case TrialState::kGaveUp:
      return "gave up";
    case TrialState::kStopped:
      return "stopped early";
    case TrialState::kFailed:
      return "failed";
  }
  std::unreachable();
}

void TrialResult::RemoveEvaluation(const std::string& name) {
  std::erase_if(scores, [&](const Score& score) { return score.evaluation == name; });
  std::erase_if(evaluations, [&](const CompletedEvaluation& other) { return other.name == name; });
}

TrialResult ReadTrialResult(const fs::path& trial_directory, const std::string& eval_settings) try {
  nlohmann::ordered_json json = ReadJsonFile(trial_directory / "result.json");
  if (!json.contains("evaluations")) MigrateResult(json);
  const auto stored = json.get<TrialResult>();
  return eval_settings.empty() ? stored : SelectEvaluations(stored, eval_settings);
} catch (const UserError&) {
  return {};
} catch (const nlohmann::json::exception&) {
  return {};
}

void WriteTrialResult(const fs::path& trial_directory, const TrialResult& result) {
  WriteFileAtomically(trial_directory / "result.json", FormatJsonLine(result));
}

void RemoveStaleEvaluations(const std::vector<StaleEvaluation>& evaluations) {
  std::set<fs::path> trial_directories;
  for (const auto& [trial_directory, name] : evaluations) {
    TrialResult result = ReadTrialResult(trial_directory);
    result.RemoveEvaluation(name);
    WriteTrialResult(trial_directory, result);
    trial_directories.insert(trial_directory);
  }
  if (!trial_directories.empty())
    Log("the questions have changed, so {} will be evaluated again",
        FormatCount(std::ssize(trial_directories), "trial"));
}

std::string FormatSweepStatus(const fs::path& directory, bool json) {
  std::string text;
  const SweepManifest manifest = ReadSweepManifest(directory);
  for (const SweepManifest::Entry& trial : manifest.trials) {
    const fs::path path = directory / trial.directory;
    const TrialResult result = ReadTrialResult(path, manifest.eval_settings);
    const std::string state = DescribeTrialState(path, result.state);
    const std::string error_message = state == "failed" ? result.message : "";
    text +=
        json ? FormatJsonLine(
                   {{"trial", trial.directory}, {"state", state}, {"message", error_message}})
             : std::format("{:<12} {}{}{}\n", state, path.string(),
                           error_message.empty() ? "" : ": ", SplitString(error_message, '\n')[0]);
  }
  return text;
}

}  // namespace baton
