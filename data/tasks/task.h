// The interface of all tasks. Every Task method is a thread-safe pure function of its arguments.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "base/digest.h"
#include "base/random.h"
#include "data/corpus/corpus_source.h"
#include "data/options.h"
#include "data/scoring/question.h"
#include "data/shards/data_cache.h"
#include "data/split.h"
#include "data/tasks/deferred_digest.h"
#include "data/tokenizer/special_tokens.h"

namespace baton {

class BpeTrainer;
class Corpus;

// A task is active in a stage if at least 1 / kActivationDivisor of its items fit the stage.
inline constexpr int64_t kActivationDivisor = 10;

// The sampling parameters of one curriculum stage.
struct StageSampling {
  int64_t segment_length = 0;  // In tokens.
  int64_t segment_count = 1;   // The maximum per sample.
  // If set, a sample's segment count is drawn uniformly from [GetMinSegmentCount(), segment_count].
  bool mixes_lengths = true;
  double min_length_fraction = 0;
  double decoy_probability = 0;  // See SampleBuilder::BuildPrompt.
  TaskMix tasks;                 // A reweighted subset of the run's tasks. Empty for all of them.
  int64_t max_symbols = 0;       // Caps the digits or pairs of a symbol task. 0 for no cap.

  // Returns min_length_fraction * segment_count, rounded up and at least 1, or segment_count
  // without mixes_lengths.
  int64_t GetMinSegmentCount() const;
  int64_t token_budget() const { return segment_count * segment_length; }
};

// Weighted reservoir sampling: selects each offered candidate in proportion to its weight.
template <typename Candidate>
struct WeightedChoice {
  void Offer(const Candidate& candidate, double weight, Rng& rng) {
    total_weight += weight;
    if (rng.NextDouble() * total_weight <= weight) selected = &candidate;
  }

  const Candidate* selected = nullptr;
  double total_weight = 0;
};

// How many of a task's items fit a length.
struct Coverage {
  int64_t fitting_count = 0;
  int64_t total_count = 0;
  // For `records` only: the items that do not count at this length because they have fewer than
  // `min_tokens` tokens.
  int64_t too_short_count = 0;
  int64_t min_tokens = 0;
};

// The settings that determine the questions at each length of an evaluation.
struct EvalLengthOptions {
  int64_t default_text_length = 0;  // The length of the task `text` at length 0.
  // If positive, a story's context is up to half a segment shorter or longer than the nominal
  // length, so that the questions of one length fall at every offset in a segment.
  int64_t segment_length = 0;
  std::vector<int64_t> lengths;        // All evaluated lengths. A record counts at one of them.
  std::vector<int64_t> token_budgets;  // Likewise the lengths in segments, converted to tokens.
};

enum class DatasetMode {
  kTraining,  // Training samples, and validation questions held out from the training split.
  kHeldOut,   // Evaluation on the held-out part of the training split.
  kTest,      // Evaluation on the test split.
};

// Held-out and test questions are seeded identically. A task whose questions depend on nothing else
// calls this first, so that its test questions differ.
inline void ReseedForTestSplit(DatasetMode mode, Rng& rng) {
  if (mode == DatasetMode::kTest) rng = Rng(rng.NextBits());
}

class Task {
 public:
  virtual ~Task() = default;

  // The following methods are for DatasetMode::kTraining. A token budget is a stage's
  // segment_count * segment_length.

  // Returns the smallest token budget with which the task is active.
  virtual int64_t GetMinTokenBudget() const = 0;
  // Counts the training items that fit `token_budget`.
  virtual Coverage GetTrainingCoverage(int64_t token_budget) const = 0;
  // Returns messages for the log about the data that a curriculum of `stages` leaves out.
  virtual std::vector<std::string> DescribeStages(
      const std::vector<StageSampling>& /*stages*/) const {
    return {};
  }
  // Draws a sample of at most `segment_count` segments, which must hold GetMinTokenBudget() tokens.
  virtual Sample MakeTrainingSample(const StageSampling& stage, int64_t segment_count,
                                    Rng& rng) const = 0;
  // Builds held-out question `index` for `stage`.
  virtual Question MakeValidationQuestion(const StageSampling& stage, int64_t index,
                                          Rng& rng) const = 0;
  // Returns the number of distinct validation samples. Unlimited for tasks whose samples are
  // random.
  virtual int64_t CountValidationSamples(const StageSampling& /*stage*/) const {
    return std::numeric_limits<int64_t>::max();
  }

  // The following methods are for kHeldOut and kTest. `length` is the context length in tokens, or
  // in pairs if IsPairTask(), and 0 selects the task's own length.

  // Counts the evaluation items that fit `length`.
  virtual Coverage GetEvalCoverage(int64_t length) const = 0;
  // Requires GetEvalCoverage(length).fitting_count > 0.
  virtual Question MakeEvalQuestion(int64_t length, int64_t index, Rng& rng) const = 0;

  // The same two for a length in segments: the sample, with its question and answer, ends in the
  // last segment of `stage`. The defaults suit a task that generates samples of any length.
  virtual Coverage GetStageCoverage(const StageSampling& stage) const {
    return stage.token_budget() >= GetMinTokenBudget() ? GetEvalCoverage(stage.token_budget())
                                                       : Coverage();
  }
  virtual Question MakeStageQuestion(const StageSampling& stage, int64_t index, Rng& rng) const {
    return MakeValidationQuestion(stage, index, rng);
  }
};

// The inputs and outputs that the tasks of one mix share while they are created.
struct TaskContext {
  Split split() const { return mode == DatasetMode::kTest ? Split::kTest : Split::kTrain; }

  // Returns `source` with the cache, the model's document separator and trained_documents filled
  // in.
  CorpusSource ResolveSource(CorpusSource source) const;
  // Opens split() of `source`, and adds the corpus's notes and documents to this context.
  std::shared_ptr<const Corpus> OpenCorpus(const CorpusSource& source);

  // Inputs.
  const DataOptions& options;
  Tokenizer tokenizer;
  const SpecialTokens& special_tokens;
  DatasetMode mode;
  const DocumentSet* trained_documents = nullptr;  // Excluded from validation and test data.
  EvalLengthOptions eval_lengths;
  // All ranks create the same tasks at the same time, and share the work through this cache.
  DataCache cache;

  // Outputs.
  std::vector<std::string> notes;       // Messages for the log.
  DocumentSet documents;                // The hashes of the training documents.
  DeferredDigest digest;                // Of all data that was read, except `noise`.
  std::shared_ptr<const Corpus> noise;  // Opened by the first task that needs it.
  bool has_chats = false;               // Whether data.records supplies chats.
};

// The factory of a group of related tasks, and the queries that are needed before a tokenizer
// exists.
struct TaskFamily {
  std::unique_ptr<Task> (*create_task)(const std::string& name, TaskContext& context);
  // Adds the task's own training text, if it has any, to `trainer`.
  void (*add_tokenizer_text)(const std::string& name, const DataOptions& options,
                             const DataCache& cache, BpeTrainer& trainer);
  // Returns the distinct training answers. Throws a UserError if the task cannot be classification.
  std::set<std::string> (*collect_classes)(const std::string& name, const DataOptions& options,
                                           const DataCache& cache);
};

TaskFamily GetStoryTaskFamily();
TaskFamily GetSymbolTaskFamily();
TaskFamily GetManyShotTaskFamily();
TaskFamily GetNeedleTaskFamily();
TaskFamily GetTextTaskFamily();
TaskFamily GetRecordsTaskFamily();

}  // namespace baton
