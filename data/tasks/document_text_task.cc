// The task `text` on separate documents, so that memory never carries across unrelated texts.
#include <algorithm>
#include <format>

#include "base/error.h"
#include "base/strings.h"
#include "data/corpus/branch_validation.h"
#include "data/stratified_index.h"
#include "data/tasks/text_tasks.h"

namespace baton {
namespace {

// Returns the number of labels with which a sample reaches its segment number `segment_count`.
int64_t CountLabelsToReach(const StageSampling& stage, int64_t segment_count) {
  return (segment_count - 1) * stage.segment_length + 1;
}

class DocumentTextTask : public Task {
 public:
  DocumentTextTask(const DocumentCorpus& corpus, TrainedFilter filter, TaskContext& context)
      : path_(corpus.listing().source().path),
        tokens_(corpus.listing().shards()),
        default_length_(context.eval_lengths.default_text_length),
        bos_(context.special_tokens.bos),
        eos_(context.special_tokens.eos) {
    DocumentCorpus::EvalPassages evaluation = corpus.ListEvalPassages(std::move(filter));
    eval_passages_ = std::move(evaluation.passages);
    context.notes.append_range(corpus.FormatNotes());
    context.notes.append_range(evaluation.notes);
    context.digest.Update("documents ")
        .Update(context.mode == DatasetMode::kTraining ? corpus.sorted().digest
                                                       : evaluation.digest);
    if (context.mode != DatasetMode::kTraining) return;
    context.documents.Insert(CollectCheckpointEntries(corpus).hashes());
    training_passages_ = corpus.ListTrainingPassages();
    if (training_passages_->size() == 0)
      throw UserError("data.text: no training document of {} has two tokens", path_);
  }

  int64_t GetMinTokenBudget() const override { return 1; }
  Coverage GetTrainingCoverage(int64_t /*token_budget*/) const override { return {1, 1}; }

  std::vector<std::string> DescribeStages(const std::vector<StageSampling>& stages) const override {
    const PassageList& passages = *training_passages_;
    int64_t used_count = 0, max_budget = 0;
    for (const StageSampling& stage : stages) {
      used_count =
          std::max(used_count,
                   passages.CountEligible(CountLabelsToReach(stage, stage.GetMinSegmentCount())));
      max_budget = std::max(max_budget, stage.token_budget());
    }
    std::vector<std::string> notes;
    if (used_count < passages.size()) {
      const int64_t total_tokens = passages.CountLabels(passages.size());
      notes.push_back(std::format(
          "data.text: {} of {} training documents of {}, with {} of {} tokens, are too short for "
          "every stage, and are left out",
          passages.size() - used_count, passages.size(), path_,
          total_tokens - passages.CountLabels(used_count), total_tokens));
    }
    if (2 * passages.long_passage_length() < max_budget) {
      notes.push_back(std::format(
          "data.text: nine tenths of {} are in documents of at most {}, so samples are much "
          "shorter than the stage of {} tokens; if its records are the lines of longer texts, set "
          "data.join_documents",
          path_, FormatCount(passages.long_passage_length(), "token"), max_budget));
    }
    return notes;
  }

  Sample MakeTrainingSample(const StageSampling& stage, int64_t segment_count,
                            Rng& rng) const override {
    const int64_t eligible_count =
        training_passages_->CountEligible(CountLabelsToReach(stage, segment_count));
    return MakeSample(
        training_passages_->DrawWindow(eligible_count, segment_count * stage.segment_length, rng));
  }

  // The starts of the long documents come first, and then their later windows.
  Question MakeValidationQuestion(const StageSampling& stage, int64_t index,
                                  Rng& /*rng*/) const override {
    index %= CountValidationSamples(stage);
    const int64_t start_count = CountValidationDocuments(stage);
    if (index >= start_count)
      return MakeWindowQuestion(stage.token_budget(), 1, index - start_count);
    const Passage passage = (*eval_passages_)[GetStratifiedIndex(start_count, index)];
    return MakeQuestion({passage, 0, std::min(passage.label_count, stage.token_budget())});
  }
  int64_t CountValidationSamples(const StageSampling& stage) const override {
    return CountValidationDocuments(stage) + eval_passages_->CountWindows(stage.token_budget(), 1);
  }

  Coverage GetEvalCoverage(int64_t length) const override {
    const int64_t window_count = eval_passages_->CountWindows(ResolveLength(length), 0);
    return {window_count, window_count};
  }
  Question MakeEvalQuestion(int64_t length, int64_t index, Rng& /*rng*/) const override {
    return MakeWindowQuestion(ResolveLength(length), 0, index);
  }

 private:
  int64_t CountValidationDocuments(const StageSampling& stage) const {
    return eval_passages_->CountEligible(CountLabelsToReach(stage, stage.segment_count));
  }
  int64_t ResolveLength(int64_t length) const {
    return length > 0
               ? length
               : std::clamp<int64_t>(default_length_, 1, eval_passages_->long_passage_length());
  }

  Question MakeWindowQuestion(int64_t length, int64_t skipped_count, int64_t index) const {
    const int64_t window_count = eval_passages_->CountWindows(length, skipped_count);
    return MakeQuestion(
        eval_passages_->GetWindow(length, skipped_count, GetStratifiedIndex(window_count, index)));
  }
  Question MakeQuestion(const PassageWindow& window) const {
    return {.prompt = MakeSample(window), .task = "text"};
  }

  Sample MakeSample(const PassageWindow& window) const {
    const auto& [passage, offset, label_count] = window;
    const int64_t eos_count = offset + label_count == passage.label_count ? passage.has_eos : 0;
    Sample sample(tokens_);
    // Inside a document, BOS replaces the first token, which is never a label.
    if (bos_) sample.Append(*bos_);
    sample.AppendSourceRange(passage.begin + offset + sample.size(),
                             label_count + 1 - sample.size() - eos_count);
    if (eos_count > 0) sample.Append(eos_);
    sample.set_label_count(label_count);
    return sample;
  }

  std::string path_;
  std::shared_ptr<const TokenSource> tokens_;
  std::unique_ptr<const PassageList> training_passages_, eval_passages_;
  int64_t default_length_;
  std::optional<int32_t> bos_;
  int32_t eos_;
};

}  // namespace

std::unique_ptr<Task> CreateDocumentTextTask(const DocumentCorpus& corpus, TrainedFilter filter,
                                             TaskContext& context) {
  return std::make_unique<DocumentTextTask>(corpus, std::move(filter), context);
}

}  // namespace baton
