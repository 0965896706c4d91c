// The needle tasks `passkey`, `multikey` and `variables`: random facts in a haystack of any length,
// and a question about them.
#include <algorithm>
#include <format>

#include "base/error.h"
#include "base/logging.h"
#include "data/needles/needle_encoder.h"
#include "data/needles/needle_problems.h"
#include "data/needles/needle_words.h"
#include "data/tasks/context_length.h"
#include "data/tasks/task.h"
#include "data/tokenizer/bpe_trainer.h"

namespace baton {
namespace {

class NeedleTask : public Task {
 public:
  NeedleTask(const std::string& name, const TaskContext& context)
      : encoder_(name, context.options, context.tokenizer, context.special_tokens, context.noise),
        margin_(context.options.margin),
        eval_segment_length_(context.eval_lengths.segment_length),
        eval_split_(context.mode == DatasetMode::kTest ? ValueSplit::kTest : ValueSplit::kHeldOut) {
    // Token counts vary between items. At the maximum of these, about 97% of all items fit.
    constexpr int kProbeCount = 32;
    Rng rng(HashText(name));
    for (int i = 0; i < kProbeCount; ++i) {
      const NeedleItem item = encoder_.DrawItem(ValueSplit::kTraining, 0, rng);
      min_context_length_ = std::max(min_context_length_, item.facts.CountTokens());
      min_token_budget_ = std::max(min_token_budget_, CountRequiredTokens(item));
    }
  }

  int64_t GetMinTokenBudget() const override { return min_token_budget_; }
  Coverage GetTrainingCoverage(int64_t token_budget) const override {
    return {token_budget >= min_token_budget_ ? 1 : 0, 1};
  }

  Sample MakeTrainingSample(const StageSampling& stage, int64_t segment_count,
                            Rng& rng) const override {
    Question question = MakeQuestionInSegments(ValueSplit::kTraining, stage.segment_length,
                                               segment_count, std::nullopt, rng);
    question.prompt.AppendLabels(question.target_tokens);
    return std::move(question.prompt);
  }

  Question MakeValidationQuestion(const StageSampling& stage, int64_t index,
                                  Rng& rng) const override {
    return MakeQuestionInSegments(eval_split_, stage.segment_length, stage.segment_count,
                                  GetStratifiedDepth(index), rng);
  }

  Coverage GetEvalCoverage(int64_t length) const override {
    const int64_t count = length == 0 || length >= min_context_length_ ? 1 : 0;
    return {count, count};
  }

  Question MakeEvalQuestion(int64_t length, int64_t index, Rng& rng) const override {
    const int64_t context_length =
        GetEvalContextLength(length, min_context_length_, eval_segment_length_, index);
    NeedleItem item = encoder_.DrawItem(eval_split_, context_length, rng);
    while (length > 0 && item.facts.CountTokens() > context_length)
      item = encoder_.DrawItem(eval_split_, context_length, rng);
    const int64_t fact_token_count = item.facts.CountTokens();
    return encoder_.BuildQuestion(std::move(item), std::max(context_length, fact_token_count),
                                  GetStratifiedDepth(index), rng);
  }

 private:
  int64_t CountRequiredTokens(const NeedleItem& item) const {
    return item.facts.CountTokens() + std::max(item.CountTailTokens(), margin_.value_or(0));
  }

  Question MakeQuestionInSegments(ValueSplit split, int64_t segment_length, int64_t segment_count,
                                  std::optional<double> depth, Rng& rng) const {
    const int64_t token_budget = segment_length * segment_count;
    CHECK_GE(token_budget, min_token_budget_) << "the task is not active at this token budget";
    NeedleItem item = encoder_.DrawItem(split, token_budget, rng);
    while (CountRequiredTokens(item) > token_budget)
      item = encoder_.DrawItem(split, token_budget, rng);
    const int64_t context_length =
        DrawContextLength(CountRequiredTokens(item), item.CountTailTokens(), margin_,
                          segment_length, segment_count, rng);
    return encoder_.BuildQuestion(std::move(item), context_length, depth, rng);
  }

  NeedleEncoder encoder_;
  std::optional<int64_t> margin_;
  int64_t eval_segment_length_;
  ValueSplit eval_split_;
  int64_t min_context_length_ = 0;
  int64_t min_token_budget_ = 0;
};

std::set<std::string> RefuseClasses(const std::string& name, const DataOptions& /*options*/,
                                    const DataCache& /*cache*/) {
  throw UserError("{} needs a decoder: its answers are random strings, not classes", name);
}

std::unique_ptr<Task> CreateTask(const std::string& name, TaskContext& context) {
  if (!context.special_tokens.classes.empty()) RefuseClasses(name, context.options, context.cache);
  if (!context.noise && GetHaystackKind(context.options, name) == HaystackKind::kNoise)
    context.noise = context.OpenCorpus(CorpusSource::ForNoise(context.options));
  context.notes.push_back(name + ": built-in, generated for each sample");
  return std::make_unique<NeedleTask>(name, context);
}

// Returns `text` without its random parts: the words that have a digit, a hyphen or a variable
// name.
std::string RemoveRandomWords(std::string_view text) {
  std::vector<std::string_view> words = SplitString(text, ' ');
  std::erase_if(words, [](std::string_view word) {
    return std::ranges::any_of(word, IsDigit) || word.contains('-') ||
           (word != "VAR" && std::ranges::all_of(word, IsUpper));
  });
  return JoinStrings(words, " ");
}

void AddTokenizerText(const std::string& name, const DataOptions& options,
                      const DataCache& /*cache*/, BpeTrainer& trainer) {
  trainer.DisableSymbolMerges();
  const HaystackKind haystack_kind = GetHaystackKind(options, name);
  if (haystack_kind == HaystackKind::kRepeat) trainer.AddRequiredWords(kRepeatedLine);
  Rng rng(0);
  const NeedleList needles(options, ValueSplit::kTraining, options.needle_count, 0);
  const NeedleProblem problem =
      DrawNeedleProblem(name, options, ValueSplit::kTraining, needles, /*has_example=*/false, rng);
  std::vector<std::string> facts = {problem.chains[0].back()};
  if (name == "multikey" || haystack_kind == HaystackKind::kNeedles) {
    facts.push_back(needles.FormatNeedle(0));
    if (options.key_type == NeedleKeyType::kWords) {
      trainer.AddRequiredWords(std::format(" {}", kNeedleAdjectives));
      for (const std::string_view noun : SplitString(kNeedleNouns, ' '))
        trainer.AddRequiredWords(noun);
    }
  }
  for (const std::string& fact : facts)
    trainer.AddRequiredWords((haystack_kind == HaystackKind::kNoise ? " " : "") +
                             RemoveRandomWords(fact));
  trainer.AddRequiredWords(problem.instruction);
  trainer.AddRequiredWords(RemoveRandomWords(problem.question + problem.answer_prefix));
}

}  // namespace

TaskFamily GetNeedleTaskFamily() { return {CreateTask, AddTokenizerText, RefuseClasses}; }

}  // namespace baton
