// The entry point of data/: the training and evaluation datasets over a weighted mix of tasks.
//
// There is no iterator state. All const methods are thread-safe pure functions of their arguments,
// so any rank can build any sample, and a resumed run sees the same data. TrainingData never reads
// the test split. TestData reads the training split only to report or exclude overlap with it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/length.h"
#include "data/tasks/task.h"

namespace baton {

// Trains a byte-level BPE tokenizer of at most options.vocab_size tokens on the training data.
// Deterministic, so all ranks get the same tokenizer.
Tokenizer TrainTokenizer(const DataOptions& options, const PreparationOptions& preparation = {});

// Returns the distinct answers of the training data, sorted: the classes of a new classifier.
std::vector<std::string> CollectAnswerClasses(const DataOptions& options,
                                              const PreparationOptions& preparation = {});

// Returns `tokenizer`, with special-token parsing enabled if options.special_tokens is kControl.
Tokenizer ConfigureTokenizer(const Tokenizer& tokenizer, const DataOptions& options);

// How many of a task's training items fit a curriculum stage. The task is active in the stage once
// a tenth of them do.
struct TaskEligibility {
  std::string task;
  bool is_active = false;         // Whether the stage trains and validates on the task.
  int64_t fitting_count = 0;      // Training items that fit the stage.
  int64_t total_count = 0;        // All training items.
  int64_t min_segment_count = 0;  // Segments that a stage needs to activate the task.
};

// Training samples and validation questions for each curriculum stage.
class TrainingData {
 public:
  // `trained_documents`, if set, holds the documents that the start checkpoint was trained on.
  TrainingData(const DataOptions& options, const Tokenizer& tokenizer,
               const SpecialTokens& special_tokens, const DocumentSet* trained_documents = nullptr,
               const PreparationOptions& preparation = {});

  // Returns one entry per element of options.tasks.
  std::vector<TaskEligibility> GetTaskEligibility(const StageSampling& stage) const;
  // Throws a UserError if a task is active in no stage, if a stage has no active task or names a
  // task outside options.tasks, or if options.margin is not less than the segment length.
  void ValidateStages(const std::vector<StageSampling>& stages) const;
  // Adds to notes() what data the curriculum of `stages` leaves out.
  void AddStageNotes(const std::vector<StageSampling>& stages);

  // Builds sample `index` of the global batch of `step`: draws an active task by weight and a
  // segment count n, which is raised to the task's minimum if necessary. For a story task with
  // segments of L tokens, the sample is context, question and answer labels, and size() - 1 is in
  // ((n - 1) L, n L]. Samples of other tasks may be shorter.
  Sample MakeTrainingSample(const StageSampling& stage, uint64_t seed, int64_t step,
                            int64_t index) const;

  // Builds held-out question `index` of an active `task`, over all of the stage's segments if the
  // task allows it.
  Question MakeValidationQuestion(const StageSampling& stage, std::string_view task,
                                  int64_t index) const;
  // Returns `requested_count`, capped at the number of distinct validation samples of `task`.
  int64_t CountValidationSamples(const StageSampling& stage, std::string_view task,
                                 int64_t requested_count) const;

  // The hashes of the training documents, which checkpoints store.
  const DocumentSet& documents() const { return documents_; }
  bool has_chats() const { return has_chats_; }
  // A digest of the training data's content. It does not depend on the files' location.
  const std::string& fingerprint() const { return fingerprint_; }
  // Messages about the data for the log, one line each.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  struct TaskEntry : WeightedTask {
    int64_t GetMinSegmentCount(const StageSampling& stage) const {
      return CeilDivide(task->GetMinTokenBudget(), stage.segment_length);
    }
    // Returns the sampling weight in `stage`, which is 0 if stage.tasks omits this task.
    double GetWeight(const StageSampling& stage) const;
    bool IsActive(const StageSampling& stage) const {
      return GetWeight(stage) > 0 && GetMinSegmentCount(stage) <= stage.segment_count;
    }

    std::shared_ptr<const Task> task;
  };

  const Task& GetTask(std::string_view name) const;

  std::optional<int64_t> margin_;
  DocumentSet documents_;
  bool has_chats_ = false;
  std::vector<TaskEntry> task_entries_;
  std::string fingerprint_;
  std::vector<std::string> notes_;
};

// Evaluation questions at any context length, from the test split (DatasetMode::kTest) or from the
// held-out part of the training split (DatasetMode::kHeldOut).
class TestData {
 public:
  TestData(const DataOptions& options, const Tokenizer& tokenizer,
           const SpecialTokens& special_tokens, DatasetMode mode = DatasetMode::kTest,
           const EvalLengthOptions& eval_lengths = {},
           const DocumentSet* trained_documents = nullptr,
           const PreparationOptions& preparation = {});

  // Counts the items of `task` that fit a context of `length` tokens; 0 is the task's own length.
  Coverage GetCoverage(std::string_view task, int64_t length) const;
  // Builds question `index`. Requires GetCoverage(task, length).fitting_count > 0. No item repeats
  // until all fitting items have been used.
  Question MakeQuestion(std::string_view task, int64_t length, int64_t index) const;
  // The same two for a length in either unit, where a segment has `segment_length` tokens.
  Coverage GetCoverage(std::string_view task, const SampleLength& length,
                       int64_t segment_length) const;
  Question MakeQuestion(std::string_view task, const SampleLength& length, int64_t segment_length,
                        int64_t index) const;

  // A digest of the evaluation data's content.
  const std::string& fingerprint() const { return fingerprint_; }
  // Messages to print with the scores, one line each.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  DatasetMode mode_;
  std::map<int, std::shared_ptr<const Task>> tasks_;  // By task id.
  std::string fingerprint_;
  std::vector<std::string> notes_;
};

}  // namespace baton
