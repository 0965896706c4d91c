#include "trainer/eval/text_score.h"

#include <format>

#include "base/error.h"
#include "base/file_memo.h"
#include "data/corpus/file_selection.h"
#include "data/corpus/trained_overlap.h"
#include "trainer/eval/conditions.h"
#include "trainer/eval/evaluator.h"
#include "trainer/setup/rank_check.h"
#include "trainer/ui/log.h"
#include "trainer/ui/progress_bar.h"

namespace baton {
namespace {

// Returns a note on how many documents in `path` were training data, or "" if none was. They are
// still scored, because the user named the file explicitly.
std::string DescribeTrainingOverlap(const ModelSetup& model_setup, const std::string& path) {
  if (model_setup.trained_documents.hashes().empty() || std::filesystem::is_other(path)) return "";
  return DescribeTrainedDocuments(path, CorpusSource::ForText(model_setup.config.data),
                                  model_setup.trained_documents);
}

}  // namespace

void CheckModelScoresText(const ModelSetup& model_setup,
                          const std::vector<ConfigDifference>& changes) {
  if (model_setup.backbone.head_kind() == HeadKind::kClassifier)
    throw UserError("an encoder predicts no next token, so it has no loss on a text");
  for (const ConfigDifference& change : changes) {
    if (change.key == "data.text" || change.key == "data.records")
      throw UserError("--text names the file to score, so nothing would read {}; leave one out",
                      change.key);
  }
}

std::string DescribeTextConditions(const TrainedModel& trained, const EvalRequest& request) {
  const std::string variant = DescribeVariant(trained, request);
  const std::string overlap = DescribeTrainingOverlap(trained.model_setup(), request.text_path);
  return variant + (variant.empty() || overlap.empty() ? "" : ", ") + overlap;
}

int CountTextReaders(const World& world, const std::string& path) {
  const bool has_several_files = std::filesystem::is_directory(path) || IsGlobPattern(path);
  if (world.size() == 1 || world.AllReduceAny(!has_several_files))
    return CountFileReaders(world, path);
  std::string hashes;
  for (const std::filesystem::path& file : SelectAllFiles(path).files) hashes += HashFile(file);
  CheckRanksAgree(world, path, hashes);
  return world.size();
}

TextFileOptions MakeTextFileOptions(const ModelSetup& model_setup, const EvalRequest& request) {
  const SpecialTokens special_tokens = model_setup.GetSpecialTokens();
  return {special_tokens.bos, special_tokens.GetDocumentSeparator(), request.max_token_count,
          model_setup.config.data.fields};
}

TextScore ScoreText(const TrainedModel& trained, const EvalRequest& request) {
  CheckModelScoresText(trained.model_setup(), trained.changes());
  const ModelSetup& model_setup = trained.model_setup();
  const World& world = trained.runtime().world();
  const Evaluator evaluator(trained.model(), model_setup, trained.runtime());
  const int pipeline_size =
      evaluator.pipeline_size() > 1 ? CountTextReaders(world, request.text_path) : 1;
  if (world.rank() >= pipeline_size) return {};
  const SpecialTokens special_tokens = model_setup.GetSpecialTokens();
  const auto [sample, note] = TokenizeTextFile(
      request.text_path, ConfigureTokenizer(model_setup.tokenizer, model_setup.config.data),
      MakeTextFileOptions(model_setup, request));
  if (!note.empty()) LogLine(note);
  if (sample.size() < 2) throw UserError("{} has fewer than two tokens", request.text_path);
  const auto progress = MakeProgressCallback("reading", 1.0 * sample.size() / pipeline_size);
  TextScore score{.token_count = sample.size(),
                  .scored_bytes = CountLabelBytes(sample, model_setup.tokenizer, special_tokens,
                                                  /*starts_document=*/true),
                  .conditions = DescribeTextConditions(trained, request)};
  if (request.by_position) {
    PositionLosses& losses = score.by_position =
        evaluator.ComputeSampleLosses({&sample, 1}, pipeline_size, progress)[0];
    // Adding zero gives the vectors the same size on every rank, as the all-reduce requires.
    losses.Add(std::min(model_setup.config.segment_length(), sample.label_count()) - 1, 0, 0);
    if (pipeline_size > 1)
      losses = {world.AllReduceSum(losses.sums), world.AllReduceSum(losses.counts)};
    score.loss = losses.mean();
  } else {
    score.loss = evaluator.ComputeLossSum(sample, pipeline_size, progress) / sample.label_count();
  }
  if (!std::isfinite(score.loss))
    throw UserError("{} has no loss, because {}", request.text_path, kNonFiniteMessage);
  return score;
}

}  // namespace baton
