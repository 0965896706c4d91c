// The task `records`: supervised training on the user's chats, prompts and completions, or texts
// and labels.
#include <algorithm>

#include "data/stratified_index.h"
#include "data/tasks/mixed_task.h"
#include "data/tasks/record_queries.h"
#include "data/tasks/record_splits.h"

namespace baton {
namespace {

// A record is evaluated at a length only if that is less than this multiple of its own length.
constexpr int64_t kMaxLengthRatio = 8;

// One data set.
class RecordsTask : public Task {
 public:
  RecordsTask(const TaskContext& context, RecordSelection selection)
      : special_tokens_(context.special_tokens),
        eval_lengths_(context.eval_lengths.lengths),
        shards_(std::move(selection.shards)),
        training_(std::move(selection.training)),
        evaluation_(std::move(selection.evaluation)) {
    eval_lengths_.append_range(context.eval_lengths.token_budgets);
  }

  int64_t GetMinTokenBudget() const override {
    return std::max(
        training_.GetRequiredTokens(CeilDivide(training_.size(), kActivationDivisor) - 1),
        evaluation_.GetRequiredTokens(0));
  }
  Coverage GetTrainingCoverage(int64_t token_budget) const override {
    return {training_.CountFitting(token_budget), training_.size()};
  }

  // Records have fixed lengths, so this draws uniformly from all that fit the stage.
  Sample MakeTrainingSample(const StageSampling& stage, int64_t /*segment_count*/,
                            Rng& rng) const override {
    const int64_t index = rng.NextIndex(training_.CountFitting(stage.token_budget()));
    return ReadRecordSample(*shards_, training_.GetItemIndex(index));
  }

  Question MakeValidationQuestion(const StageSampling& stage, int64_t index,
                                  Rng& /*rng*/) const override {
    return MakeQuestion(GetStratifiedIndex(CountValidationSamples(stage), index));
  }
  int64_t CountValidationSamples(const StageSampling& stage) const override {
    return evaluation_.CountFitting(stage.token_budget());
  }

  // A length covers the records that fit it but not the next shorter length of the evaluation. With
  // lengths 1k and 4k, the records of 126 to 1,000 tokens count at 1k and 1,001 to 4,000 at 4k.
  Coverage GetEvalCoverage(int64_t length) const override {
    if (length == 0) return {evaluation_.size(), evaluation_.size()};
    int64_t shorter_length = length / kMaxLengthRatio;
    for (const int64_t other_length : eval_lengths_) {
      if (other_length < length) shorter_length = std::max(shorter_length, other_length);
    }
    const int64_t too_short_count = evaluation_.CountFitting(shorter_length);
    return {evaluation_.CountFitting(length) - too_short_count, evaluation_.size(), too_short_count,
            shorter_length + 1};
  }

  Question MakeEvalQuestion(int64_t length, int64_t index, Rng& /*rng*/) const override {
    const Coverage coverage = GetEvalCoverage(length);
    Question question =
        MakeQuestion(coverage.too_short_count + GetStratifiedIndex(coverage.fitting_count, index));
    // Validation has no use for these metrics, for which a chat's answer must be generated.
    question.is_free_form = special_tokens_.classes.empty();
    return question;
  }

 private:
  Question MakeQuestion(int64_t index) const {
    const int64_t item_index = evaluation_.GetItemIndex(index);
    Question question = ReadRecordQuestion(*shards_, item_index, special_tokens_);
    question.content_hash = shards_->ReadMetadata<RecordMetadata>(item_index).hashes.record;
    question.record = {shards_, item_index};
    return question;
  }

  SpecialTokens special_tokens_;
  std::vector<int64_t> eval_lengths_;
  std::shared_ptr<const FileShards> shards_;
  RecordIndex training_, evaluation_;
};

}  // namespace

TaskFamily GetRecordsTaskFamily() {
  const auto create_task = [](const std::string& /*name*/, TaskContext& context) {
    const RecordSplits splits(context);
    return CreateMixedTask(context.options.records_paths, context, [&](int64_t path_index) {
      return std::make_unique<RecordsTask>(context, splits.SelectRecords(path_index, context));
    });
  };
  return {create_task, AddRecordsTokenizerText, CollectRecordsClasses};
}

}  // namespace baton
