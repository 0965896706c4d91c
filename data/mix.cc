#include "data/mix.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/logging.h"
#include "base/strings.h"
#include "data/corpus/corpus.h"
#include "data/corpus/tokenizer_sample.h"
#include "data/tokenizer/bpe_trainer.h"

namespace baton {
namespace {

TaskFamily GetTaskFamily(std::string_view task) {
  if (IsStoryTask(task)) return GetStoryTaskFamily();
  if (IsNeedleTask(task)) return GetNeedleTaskFamily();
  if (task == "text") return GetTextTaskFamily();
  if (task == "records") return GetRecordsTaskFamily();
  if (task == "manyshot") return GetManyShotTaskFamily();
  return GetSymbolTaskFamily();
}

// Returns true if `task` builds its samples for `length` as for a curriculum stage. A length in
// tokens already measures the whole sample of `text` and `records`.
bool UsesStageSampling(std::string_view task, const SampleLength& length) {
  return length.is_in_segments && task != "text" && task != "records";
}

// Finalizes context.digest, so call it after all tasks have been created.
std::string ComputeFingerprint(TaskContext& context) {
  if (context.noise) context.digest.Update(context.noise->digest());
  return context.digest.FinalizeHex(context.cache).substr(0, 16);
}

TaskContext MakeTaskContext(const DataOptions& options, const Tokenizer& tokenizer,
                            const SpecialTokens& special_tokens, DatasetMode mode,
                            const DocumentSet* trained_documents,
                            const PreparationOptions& preparation) {
  return {.options = options,
          .tokenizer = ConfigureTokenizer(tokenizer, options),
          .special_tokens = special_tokens,
          .mode = mode,
          .trained_documents = trained_documents,
          .cache = DataCache(GetCacheDirectory(options), preparation)};
}

}  // namespace

Tokenizer ConfigureTokenizer(const Tokenizer& tokenizer, const DataOptions& options) {
  return options.special_tokens == SpecialTokenMode::kControl ? tokenizer.WithSpecialTokenParsing()
                                                              : tokenizer;
}

Tokenizer TrainTokenizer(const DataOptions& options, const PreparationOptions& preparation) {
  const DataCache cache(GetCacheDirectory(options), preparation);
  BpeTrainer trainer;
  for (const WeightedTask& task : options.tasks)
    GetTaskFamily(task.name).add_tokenizer_text(task.name, options, cache, trainer);
  for (const CorpusSource& source : CorpusSource::ListRequired(options)) {
    SampleCorpusText(source, [&](std::string_view sentence) { trainer.AddText(sentence); });
  }
  return trainer.Train(options.vocab_size);
}

std::vector<std::string> CollectAnswerClasses(const DataOptions& options,
                                              const PreparationOptions& preparation) {
  const DataCache cache(GetCacheDirectory(options), preparation);
  std::set<std::string> answers;
  for (const WeightedTask& task : options.tasks)
    answers.merge(GetTaskFamily(task.name).collect_classes(task.name, options, cache));
  return std::ranges::to<std::vector>(answers);
}

TrainingData::TrainingData(const DataOptions& options, const Tokenizer& tokenizer,
                           const SpecialTokens& special_tokens,
                           const DocumentSet* trained_documents,
                           const PreparationOptions& preparation)
    : margin_(options.margin) {
  if (!special_tokens.classes.empty()) {
    for (const std::string& answer : CollectAnswerClasses(options, preparation)) {
      if (!special_tokens.EncodeAnswer(answer, tokenizer).empty()) continue;
      throw UserError("the data has the answer '{}', but the model's classes are {}", answer,
                      JoinStrings(special_tokens.classes, ", "));
    }
  }
  TaskContext context = MakeTaskContext(options, tokenizer, special_tokens, DatasetMode::kTraining,
                                        trained_documents, preparation);
  for (const WeightedTask& task : options.tasks)
    task_entries_.push_back({task, GetTaskFamily(task.name).create_task(task.name, context)});
  fingerprint_ = ComputeFingerprint(context);
  notes_ = context.notes;
  documents_ = std::move(context.documents);
  has_chats_ = context.has_chats;
  VLOG(1) << "training data: tasks " << FormatTasks(options.tasks) << ", fingerprint "
          << fingerprint_;
}

const Task& TrainingData::GetTask(std::string_view name) const {
  const auto it = std::ranges::find(task_entries_, name, &TaskEntry::name);
  CHECK(it != task_entries_.end()) << "task '" << name << "' is not in data.tasks";
  return *it->task;
}

double TrainingData::TaskEntry::GetWeight(const StageSampling& stage) const {
  if (stage.tasks.empty()) return weight;
  const auto it = std::ranges::find(stage.tasks, name, &WeightedTask::name);
  return it != stage.tasks.end() ? it->weight : 0;
}

std::vector<TaskEligibility> TrainingData::GetTaskEligibility(const StageSampling& stage) const {
  std::vector<TaskEligibility> eligibilities;
  for (const TaskEntry& entry : task_entries_) {
    const Coverage coverage =
        entry.task->GetTrainingCoverage(stage.segment_count * stage.segment_length);
    eligibilities.push_back({entry.name, entry.IsActive(stage), coverage.fitting_count,
                             coverage.total_count, entry.GetMinSegmentCount(stage)});
  }
  return eligibilities;
}

void TrainingData::ValidateStages(const std::vector<StageSampling>& stages) const {
  for (const StageSampling& stage : stages) {
    if (margin_ && *margin_ >= stage.segment_length) {
      throw UserError("data.margin ({}) must be less than model.segment ({})", *margin_,
                      stage.segment_length);
    }
    for (const WeightedTask& task : stage.tasks) {
      if (!std::ranges::contains(task_entries_, task.name, &TaskEntry::name))
        throw UserError("curriculum.tasks names {}, which data.tasks doesn't", task.name);
    }
  }
  for (const TaskEntry& entry : task_entries_) {
    const auto is_active = [&](const StageSampling& stage) { return entry.IsActive(stage); };
    const auto fits = [&](const StageSampling& stage) {
      return entry.GetMinSegmentCount(stage) <= stage.segment_count;
    };
    if (std::ranges::any_of(stages, is_active)) continue;
    if (std::ranges::any_of(stages, fits))
      throw UserError("curriculum.tasks leaves {} out of every stage that it fits", entry.name);
    throw UserError(
        "{} fits no stage: its samples need at least {} segments of {} tokens. Add such a stage to "
        "curriculum.segments, raise model.segment, or leave the task out",
        entry.name, entry.GetMinSegmentCount(stages.back()), stages.back().segment_length);
  }
  for (const StageSampling& stage : stages) {
    const TaskEntry& shortest =
        *std::ranges::min_element(task_entries_, {}, [&](const TaskEntry& entry) {
          return std::pair(entry.GetWeight(stage) == 0, entry.GetMinSegmentCount(stage));
        });
    if (shortest.IsActive(stage)) continue;
    throw UserError(
        "no task fits the stage of {} x {} tokens: {} needs {} segments. Start curriculum.segments "
        "there, or raise model.segment",
        stage.segment_count, stage.segment_length, shortest.name,
        shortest.GetMinSegmentCount(stage));
  }
}

void TrainingData::AddStageNotes(const std::vector<StageSampling>& stages) {
  for (const TaskEntry& entry : task_entries_) {
    std::vector<StageSampling> own_stages = stages;
    std::erase_if(own_stages, [&](const StageSampling& stage) { return !entry.IsActive(stage); });
    if (!own_stages.empty()) notes_.append_range(entry.task->DescribeStages(own_stages));
  }
}

Sample TrainingData::MakeTrainingSample(const StageSampling& stage, uint64_t seed, int64_t step,
                                        int64_t index) const {
  Rng rng(DeriveSeed(HashText("train"), seed, step, index));
  WeightedChoice<TaskEntry> choice;
  for (const TaskEntry& entry : task_entries_) {
    if (entry.IsActive(stage)) choice.Offer(entry, entry.GetWeight(stage), rng);
  }
  const TaskEntry* selected = choice.selected;
  CHECK(selected != nullptr) << "no task is active in the stage of " << stage.segment_count << " x "
                             << stage.segment_length << " tokens";
  const int64_t segment_count = stage.mixes_lengths
                                    ? rng.NextInt(stage.GetMinSegmentCount(), stage.segment_count)
                                    : stage.segment_count;
  return selected->task->MakeTrainingSample(
      stage, std::max(segment_count, selected->GetMinSegmentCount(stage)), rng);
}

Question TrainingData::MakeValidationQuestion(const StageSampling& stage, std::string_view task,
                                              int64_t index) const {
  Rng rng(DeriveSeed(HashText("validation"), HashText(task), index));
  return GetTask(task).MakeValidationQuestion(stage, index, rng);
}

int64_t TrainingData::CountValidationSamples(const StageSampling& stage, std::string_view task,
                                             int64_t requested_count) const {
  return std::min(requested_count, GetTask(task).CountValidationSamples(stage));
}

TestData::TestData(const DataOptions& options, const Tokenizer& tokenizer,
                   const SpecialTokens& special_tokens, DatasetMode mode,
                   const EvalLengthOptions& eval_lengths, const DocumentSet* trained_documents,
                   const PreparationOptions& preparation)
    : mode_(mode) {
  TaskContext context =
      MakeTaskContext(options, tokenizer, special_tokens, mode, trained_documents, preparation);
  context.eval_lengths = eval_lengths;
  for (const WeightedTask& task : options.tasks)
    tasks_[ParseTaskId(task.name)] = GetTaskFamily(task.name).create_task(task.name, context);
  fingerprint_ = ComputeFingerprint(context);
  notes_ = context.notes;
}

Coverage TestData::GetCoverage(std::string_view task, int64_t length) const {
  return tasks_.at(ParseTaskId(task))->GetEvalCoverage(length);
}

Question TestData::MakeQuestion(std::string_view task, int64_t length, int64_t index) const {
  Rng rng(DeriveSeed(HashText("test"), ParseTaskId(task), length, index));
  return tasks_.at(ParseTaskId(task))->MakeEvalQuestion(length, index, rng);
}

Coverage TestData::GetCoverage(std::string_view task, const SampleLength& length,
                               int64_t segment_length) const {
  const int64_t token_count = length.ToTokens(segment_length);
  if (!UsesStageSampling(task, length)) return GetCoverage(task, token_count);
  return tasks_.at(ParseTaskId(task))->GetStageCoverage({segment_length, length.count});
}

Question TestData::MakeQuestion(std::string_view task, const SampleLength& length,
                                int64_t segment_length, int64_t index) const {
  const int64_t token_count = length.ToTokens(segment_length);
  if (!UsesStageSampling(task, length)) return MakeQuestion(task, token_count, index);
  Rng rng(DeriveSeed(HashText("segments"), ParseTaskId(task), token_count, index));
  ReseedForTestSplit(mode_, rng);
  return tasks_.at(ParseTaskId(task))
      ->MakeStageQuestion({segment_length, length.count}, index, rng);
}

}  // namespace baton
