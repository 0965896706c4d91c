#include "trainer/sweep/trial_evaluation.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/paths.h"
#include "trainer/eval/segment_scores.h"
#include "trainer/eval/text_score.h"
#include "trainer/store/trained_model.h"
#include "trainer/sweep/evaluation_check.h"
#include "trainer/ui/json_line.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

struct EvaluationOutcome {
  std::string json_lines;  // As `baton eval --json` prints them.
  std::vector<Score> scores;
  std::string data_digest;
};

// Collective. The result is valid only on rank 0.
EvaluationOutcome RunEvaluation(const TrainedModel& trained, const EvalRequest& request) {
  const World& world = trained.runtime().world();
  EvaluationOutcome outcome;
  if (!request.text_path.empty())
    outcome.data_digest = ComputeTextDigest(world, trained.model_setup(), request.text_path);
  if (request.by_segment) {
    const SegmentScores scores = ScoreTextBySegment(trained, request);
    if (world.rank() > 0) return outcome;
    outcome.json_lines = ToJsonLines(scores);
    outcome.scores = ListSegmentScores(scores);
  } else if (!request.text_path.empty()) {
    const TextScore score = ScoreText(trained, request);
    if (world.rank() > 0) return outcome;
    outcome.json_lines = FormatJsonLine(ToJson(score));
    outcome.scores = ListScores(ToJson(score));
  } else {
    for (const ScoreEntry& entry : ScoreModel(trained, request)) {
      outcome.data_digest = entry.data_digest;
      outcome.json_lines += FormatJsonLine(ToJson(entry));
      outcome.scores.append_range(ListScores(ToJson(entry)));
    }
  }
  return outcome;
}

// Collective. Runs `evaluation`, and replaces its files and, on rank 0, its part of `result`.
void RecordEvaluation(const TrainedModel& trained, const Evaluation& evaluation,
                      const RunLock* run_lock, TrialResult& result) {
  const fs::path directory = GetEvaluationDirectory(trained.run_path(), evaluation.name);
  EvalRequest request = evaluation.request;
  for (std::string* path : {&request.per_sample_path, &request.predictions_directory}) {
    if (!path->empty()) *path = directory / *path;
  }
  if (run_lock != nullptr) {
    run_lock->VerifyHeld();
    result.RemoveEvaluation(evaluation.name);
    WriteTrialResult(trained.run_path(), result);
    fs::remove_all(directory);
    CreateDirectories(directory);
  }
  const EvaluationOutcome outcome = RunEvaluation(trained, request);
  if (run_lock == nullptr) return;
  result.evaluations.push_back(
      {evaluation.name, FormatEvalSettings(evaluation),
       ComputeEvaluationDigest(outcome.data_digest, trained.model_setup().config)});
  for (const Score& score : outcome.scores)
    result.scores.emplace_back(score).evaluation = evaluation.name;
  run_lock->VerifyHeld();
  WriteFileAtomically(directory / "scores.jsonl", outcome.json_lines);
  WriteTrialResult(trained.run_path(), result);
}

}  // namespace

void EvaluateTrial(const World& group, std::span<const Evaluation> evaluations,
                   const std::vector<std::string>& settings, const fs::path& trial_directory,
                   const RunLock* run_lock, TrialResult& result) {
  if (run_lock != nullptr) {
    // A different step count means that the stored scores are those of earlier weights.
    if (const TrialResult stored = ReadTrialResult(trial_directory);
        stored.step_count == result.step_count) {
      result.evaluations = stored.evaluations;
      result.scores = stored.scores;
    }
  }
  std::vector<Evaluation> pending;
  for (const Evaluation& evaluation : evaluations) {
    const bool is_complete = std::ranges::contains(
        result.evaluations, FormatEvalSettings(evaluation), &CompletedEvaluation::settings);
    if (!group.AllReduceAny(run_lock != nullptr && is_complete)) pending.push_back(evaluation);
  }
  // Evaluations with the same overrides and the same kind of initial memory share a loaded model.
  const auto get_model_options = [&](const Evaluation& evaluation) {
    return std::pair(ListModelOverrides(settings, evaluation.request),
                     evaluation.request.blank_memory);
  };
  while (!pending.empty()) {
    const auto options = get_model_options(pending.front());
    const auto shares_model = [&](const Evaluation& evaluation) {
      return get_model_options(evaluation) == options;
    };
    const TrainedModel trained(
        group, trial_directory, options.first,
        {.is_memory_blanked = options.second, .hashes_weights = group.rank() == 0});
    for (const Evaluation& evaluation : pending | std::views::filter(shares_model)) {
      try {
        RecordEvaluation(trained, evaluation, run_lock, result);
      } catch (const UserError& error) {
        throw MakeEvaluationError(evaluation, error);
      }
    }
    std::erase_if(pending, shares_model);
  }
}

}  // namespace baton
