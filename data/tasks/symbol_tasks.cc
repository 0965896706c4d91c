// The tasks of symbol_problems.h. Each character is one token, whatever the tokenizer would merge,
// and answers have a known length, so no EOS follows them.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/tasks/symbol_problems.h"

namespace baton {
namespace {

class SymbolTask : public Task {
 public:
  SymbolTask(std::string name, const SymbolTaskSpec& spec, const TaskContext& context)
      : name_(std::move(name)),
        spec_(spec),
        special_tokens_(context.special_tokens),
        tokenizer_(context.tokenizer),
        mode_(context.mode) {
    for (char c = '!'; c <= 'z'; ++c) {
      const std::vector<int32_t> ids = tokenizer_.EncodeContinuation({&c, 1});
      character_ids_[c] = ids.size() == 1 ? ids[0] : -1;
    }
  }

  int64_t GetMinTokenBudget() const override {
    return spec_.input_tokens_per_unit + spec_.extra_input_tokens;
  }
  Coverage GetTrainingCoverage(int64_t token_budget) const override {
    return {token_budget >= GetMinTokenBudget() ? 1 : 0, 1};
  }

  Sample MakeTrainingSample(const StageSampling& stage, int64_t segment_count,
                            Rng& rng) const override {
    const Problem problem =
        spec_.make_problem(GetTrainingSize(stage, segment_count), DatasetMode::kTraining, rng);
    Sample sample = MakePrompt(problem);
    const std::vector<int32_t> labels =
        special_tokens_.classes.empty() ? EncodeCharacters(problem.answer)
                                        : special_tokens_.EncodeAnswer(problem.answer, tokenizer_);
    sample.AppendLabels(labels);
    return sample;
  }

  Question MakeValidationQuestion(const StageSampling& stage, int64_t /*index*/,
                                  Rng& rng) const override {
    return MakeQuestion(spec_.make_problem(GetTrainingSize(stage, stage.segment_count),
                                           DatasetMode::kHeldOut, rng));
  }

  Coverage GetEvalCoverage(int64_t length) const override {
    const int64_t count = GetEvalSize(length) >= 1 && GetEvalSize(length) <= spec_.max_size ? 1 : 0;
    return {count, count};
  }

  Question MakeEvalQuestion(int64_t length, int64_t /*index*/, Rng& rng) const override {
    ReseedForTestSplit(mode_, rng);
    return MakeQuestion(spec_.make_problem(GetEvalSize(length), mode_, rng));
  }

  Coverage GetStageCoverage(const StageSampling& stage) const override {
    const int64_t size = GetStageSize(stage);
    const int64_t unused_token_count =
        stage.token_budget() - size * spec_.input_tokens_per_unit - spec_.extra_input_tokens;
    const int64_t count = size >= 1 && unused_token_count < stage.segment_length ? 1 : 0;
    return {count, count};
  }

  Question MakeStageQuestion(const StageSampling& stage, int64_t /*index*/,
                             Rng& rng) const override {
    return MakeQuestion(spec_.make_problem(GetStageSize(stage), mode_, rng));
  }

 private:
  // Returns the largest size that fits `stage`. Unlike in training, data.pairs and data.symbols do
  // not limit it.
  int64_t GetStageSize(const StageSampling& stage) const {
    return std::min(spec_.max_size, (stage.token_budget() - spec_.extra_input_tokens) /
                                        spec_.input_tokens_per_unit);
  }
  int64_t GetTrainingSize(const StageSampling& stage, int64_t segment_count) const {
    return std::min({spec_.default_size,
                     stage.max_symbols > 0 ? stage.max_symbols : spec_.default_size,
                     (segment_count * stage.segment_length - spec_.extra_input_tokens) /
                         spec_.input_tokens_per_unit});
  }
  int64_t GetEvalSize(int64_t length) const {
    return length == 0 ? spec_.default_size : length / spec_.length_per_unit;
  }

  std::vector<int32_t> EncodeCharacters(std::string_view text) const {
    std::vector<int32_t> ids;
    for (const char c : text) {
      if (ids.emplace_back(character_ids_[c]) < 0)
        throw UserError("{} needs a token for '{}'", name_, c);
    }
    return ids;
  }

  Sample MakePrompt(const Problem& problem) const {
    Sample prompt(special_tokens_.PrependBos(EncodeCharacters(problem.context + problem.question)),
                  0);
    if (special_tokens_.gen) prompt.Append(*special_tokens_.gen);
    return prompt;
  }

  Question MakeQuestion(const Problem& problem) const {
    return {.prompt = MakePrompt(problem),
            .task = name_,
            .text = problem.question,
            .target = problem.answer,
            .context_length = std::ssize(problem.context),
            .fixed_decode_tokens = std::ssize(problem.answer)};
  }

  std::string name_;
  SymbolTaskSpec spec_;
  SpecialTokens special_tokens_;
  Tokenizer tokenizer_;
  DatasetMode mode_;
  std::array<int32_t, 128> character_ids_{};  // -1 for a character that is not a single token.
};

std::set<std::string> CollectClasses(const std::string& name, const DataOptions& /*options*/,
                                     const DataCache& /*cache*/) {
  if (name != "retrieval")
    throw UserError("{} needs a decoder: a classifier gives one label", name);
  return {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"};
}

std::unique_ptr<Task> CreateTask(const std::string& name, TaskContext& context) {
  const DataOptions& options = context.options;
  // CollectClasses throws if the task has no classes.
  if (!context.special_tokens.classes.empty()) CollectClasses(name, options, context.cache);
  SymbolTaskSpec spec = IsPairTask(name)
                            ? GetPairTaskSpec(name, options, context.eval_lengths.lengths)
                            : GetSymbolTaskSpec(name, options);
  if (context.special_tokens.bos) ++spec.extra_input_tokens;
  context.notes.push_back(name + ": built-in, generated for each sample");
  return std::make_unique<SymbolTask>(name, spec, context);
}

}  // namespace

TaskFamily GetSymbolTaskFamily() {
  return {CreateTask, [](const std::string&, const DataOptions&, const DataCache&, BpeTrainer&) {},
          CollectClasses};
}

}  // namespace baton
