// The task `text` on a corpus whose documents are joined into one token sequence.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "data/corpus/corpus.h"
#include "data/stratified_index.h"
#include "data/tasks/text_tasks.h"

namespace baton {
namespace {

// Trains on the tokens [0, eval_begin_) and evaluates on the rest, which is all of a test split.
class JoinedTextTask : public Task {
 public:
  JoinedTextTask(const CorpusSource& source, TaskContext& context)
      : corpus_(context.OpenCorpus(source)),
        eval_begin_(context.mode == DatasetMode::kTest
                        ? 0
                        : std::llround((1 - context.options.held_out_fraction) * corpus_->size())),
        default_length_(context.eval_lengths.default_text_length),
        bos_(context.special_tokens.bos) {
    if (eval_token_count() < 2)
      throw UserError("data.text has only {} tokens, too few to hold some out", corpus_->size());
    context.digest.Update(corpus_->digest());
  }

  int64_t GetMinTokenBudget() const override { return 1; }
  Coverage GetTrainingCoverage(int64_t /*token_budget*/) const override { return {1, 1}; }

  Sample MakeTrainingSample(const StageSampling& stage, int64_t segment_count,
                            Rng& rng) const override {
    const int64_t token_count = std::min(segment_count * stage.segment_length + 1, eval_begin_);
    return MakeWindow(rng.NextInt(0, eval_begin_ - token_count), token_count);
  }

  Question MakeValidationQuestion(const StageSampling& stage, int64_t index,
                                  Rng& rng) const override {
    return MakeEvalQuestion(GetValidationLength(stage), index, rng);
  }
  int64_t CountValidationSamples(const StageSampling& stage) const override {
    return GetEvalCoverage(GetValidationLength(stage)).fitting_count;
  }

  // Consecutive windows share one token: the last label of one is the first input of the next.
  Coverage GetEvalCoverage(int64_t length) const override {
    const int64_t window_count = (eval_token_count() - 1) / ResolveLength(length);
    return {window_count, window_count};
  }

  Question MakeEvalQuestion(int64_t length, int64_t index, Rng& /*rng*/) const override {
    const int64_t begin =
        eval_begin_ +
        GetStratifiedIndex(GetEvalCoverage(length).fitting_count, index) * ResolveLength(length);
    return {.prompt = MakeWindow(begin, ResolveLength(length) + 1), .task = "text"};
  }

 private:
  int64_t eval_token_count() const { return corpus_->size() - eval_begin_; }
  int64_t GetValidationLength(const StageSampling& stage) const {
    return std::min(stage.segment_count * stage.segment_length, eval_token_count() - 1);
  }
  int64_t ResolveLength(int64_t length) const {
    return length > 0 ? length : std::clamp<int64_t>(default_length_, 1, eval_token_count() - 1);
  }

  Sample MakeWindow(int64_t begin, int64_t token_count) const {
    Sample sample(corpus_);
    // BOS replaces the first token, which is never a label.
    if (bos_) sample.Append(*bos_);
    sample.AppendSourceRange(begin + sample.size(), token_count - sample.size());
    sample.set_label_count(token_count - 1);
    return sample;
  }

  std::shared_ptr<const Corpus> corpus_;
  int64_t eval_begin_;
  int64_t default_length_;
  std::optional<int32_t> bos_;
};

}  // namespace

std::unique_ptr<Task> CreateJoinedTextTask(const CorpusSource& source, TaskContext& context) {
  return std::make_unique<JoinedTextTask>(source, context);
}

}  // namespace baton
