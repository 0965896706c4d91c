#include "trainer/eval/batch_scoring.h"

#include <format>

#include "base/strings.h"
#include "data/chat/chat_format.h"
#include "trainer/eval/sample_details.h"

namespace baton {
namespace {

// Returns a path that is unique to the batch's sample ids and to `pass` ("losses", "answers" or
// "chats"), or "" if snapshots are disabled.
std::string GetSnapshotPath(const DistributedEvaluator& distributed,
                            std::span<const SampleResult> results, std::string_view pass) {
  uint64_t hash = HashText(pass);
  for (const SampleResult& result : results)
    hash = DeriveSeed(hash, result.entry_index, result.sample_index);
  return distributed.snapshot_prefix.empty()
             ? ""
             : std::format("{}.{:016x}.snapshot", distributed.snapshot_prefix, hash);
}

// Returns `target` as the model would output it: normalized by the tokenizer, or as a class name.
std::string NormalizeTarget(const std::string& target, const SpecialTokens& special_tokens,
                            const Tokenizer& tokenizer) {
  return special_tokens.classes.empty() ? tokenizer.Normalize(target)
                                        : special_tokens.ResolveTarget(target);
}

// Returns the question whose prompt is `chat` before its last answer.
Question MakeLastTurnQuestion(const Question& chat, const ChatFormat& format,
                              const Tokenizer& tokenizer) {
  std::vector<int32_t> prompt = chat.prompt.ReadAllTokens();
  const auto [begin, end] = chat.prompt.label_ranges().back();
  const std::vector<int32_t> answer(prompt.begin() + begin, prompt.begin() + end);
  prompt.resize(begin);
  return {.prompt = Sample(std::move(prompt), 0),
          .task = chat.task,
          .target = format.DecodeAnswer(answer, tokenizer),
          .min_decode_tokens = std::ssize(answer),
          .is_free_form = true,
          .target_tokens = answer};
}

void RecordAnswer(Question& question, std::optional<std::string> answer,
                  const SpecialTokens& special_tokens, const Tokenizer& tokenizer,
                  SampleResult& result) {
  if (answer && question.trims_output) answer = std::string(Trim(*answer));
  result.target = question.target = NormalizeTarget(question.target, special_tokens, tokenizer);
  result.output = answer.value_or("");
  const AnswerScore score = ScoreAnswer(question, result.output);
  result.is_unlabelled = score.has_unknown_target;
  result.is_finite = result.is_finite && answer;
  result.is_exact_match = answer && score.is_exact_match;
  result.is_babilong_match = score.is_babilong_match;
  result.symbol_count = question.fixed_decode_tokens;
  result.correct_symbol_count = score.correct_symbol_count;
  result.token_f1 = score.token_f1;
  result.rouge_l = score.rouge_l;
  result.recall = score.recall;
  result.has_unknown_class = !special_tokens.classes.empty() &&
                             special_tokens.EncodeAnswer(question.target, tokenizer).empty();
}

// Generates and scores the answers to `questions`, whose results are results[result_indices[i]].
// `chat_format` is null unless they are chats.
void ScoreAnswers(const DistributedEvaluator& distributed, int pipeline_size,
                  std::vector<Question> questions, std::span<const size_t> result_indices,
                  const std::shared_ptr<const ChatFormat>& chat_format,
                  std::span<SampleResult> results) {
  if (questions.empty()) return;
  const ModelSetup& model_setup = distributed.evaluator.model_setup();
  const SpecialTokens special_tokens = model_setup.GetSpecialTokens();
  DecodingOptions options{.chat_format = chat_format};
  std::vector<Sample> prompts;
  std::vector<int64_t> max_new_tokens;
  for (Question& question : questions) {
    if (distributed.computes_log_probabilities) {
      options.targets.push_back(
          chat_format ? question.target_tokens
                      : GetTargetTokens(question, special_tokens, model_setup.tokenizer));
    }
    prompts.push_back(std::exchange(question.prompt, {}));
    max_new_tokens.push_back(GetDecodeLimit(question, model_setup.config.eval.max_answer));
  }
  std::vector<Completion> completions = distributed.evaluator.GenerateAnswers(
      prompts, max_new_tokens, pipeline_size, distributed.on_progress, {},
      GetSnapshotPath(distributed, results, chat_format ? "chats" : "answers"), options);
  for (size_t i = 0; i < completions.size(); ++i) {
    SampleResult& result = results[result_indices[i]];
    result.has_answer = chat_format == nullptr;
    RecordAnswer(questions[i], std::move(completions[i].text), special_tokens,
                 model_setup.tokenizer, result);
    if (!distributed.computes_log_probabilities) continue;
    result.details.target_log_probability = completions[i].target_log_probability;
    result.details.target_token_count = std::ssize(options.targets[i]);
  }
}

// Computes the loss of each sample in `batch` that has labels, into the same index of `results`.
void ScoreLosses(const DistributedEvaluator& distributed, const std::vector<EvalSample>& batch,
                 std::span<SampleResult> results) {
  std::vector<size_t> batch_indices;
  std::vector<Sample> samples;
  const ModelSetup& model_setup = distributed.evaluator.model_setup();
  const SpecialTokens special_tokens = model_setup.GetSpecialTokens();
  for (size_t i = 0; i < batch.size(); ++i) {
    if (!HasLoss(batch[i].question)) continue;
    batch_indices.push_back(i);
    samples.push_back(MakeLabeledSample(batch[i].question));
    results[i].scored_bytes =
        CountLabelBytes(samples.back(), model_setup.tokenizer, special_tokens);
  }
  if (samples.empty()) return;
  auto batch_index = batch_indices.begin();
  for (PositionLosses& losses : distributed.evaluator.ComputeSampleLosses(
           samples, 1, distributed.on_progress, GetSnapshotPath(distributed, results, "losses"))) {
    SampleResult& result = results[*batch_index++];
    result.is_finite = std::isfinite(losses.mean());
    if (!result.is_finite) continue;
    // All of a text is its target. ScoreAnswers() overwrites these for a sample with an answer.
    result.details.target_log_probability = -losses.mean() * losses.token_count();
    result.details.target_token_count = std::llround(losses.token_count());
    result.losses = std::move(losses);
  }
}

}  // namespace

std::vector<SampleResult> ScoreBatch(const DistributedEvaluator& distributed, int pipeline_size,
                                     std::vector<EvalSample> batch) {
  const ModelSetup& model_setup = distributed.evaluator.model_setup();
  std::vector<SampleResult> results;
  for (const auto& [question, id] : batch) {
    results.push_back(MakeUnscoredResult(question, id, distributed.evaluator.segmentation()));
    results.back().details.has_log_probability = distributed.computes_log_probabilities;
  }
  ScoreLosses(distributed, batch, results);
  const auto chat_format = model_setup.GetSpecialTokens().chat_format;
  std::vector<Question> questions, chats;
  std::vector<size_t> question_indices, chat_indices;
  for (size_t i = 0; i < batch.size(); ++i) {
    Question& question = batch[i].question;
    if (question.prompt.label_count() == 0) {
      questions.push_back(std::move(question));
      question_indices.push_back(i);
    } else if (question.is_free_form) {
      chats.push_back(MakeLastTurnQuestion(question, *chat_format, model_setup.tokenizer));
      chat_indices.push_back(i);
    }
  }
  ScoreAnswers(distributed, pipeline_size, std::move(questions), question_indices, {}, results);
  ScoreAnswers(distributed, pipeline_size, std::move(chats), chat_indices, chat_format, results);
  return results;
}

void RemoveBatchSnapshots(const DistributedEvaluator& distributed,
                          std::span<const SampleResult> results) {
  std::error_code ignored_error;
  for (const char* pass : {"losses", "answers", "chats"})
    std::filesystem::remove(GetSnapshotPath(distributed, results, pass), ignored_error);
}

}  // namespace baton
