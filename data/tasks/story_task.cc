// The story tasks: BABILong's qa1 to qa20, and its predecessors `memorize`, `detect` and
// `reasoning`. A story's statements are scattered over noise, and a question follows.
#include <algorithm>
#include <format>
#include <limits>
#include <optional>
#include <unordered_set>

#include "base/strings.h"
#include "data/babi/sample_builder.h"
#include "data/babi/story_variants.h"
#include "data/tasks/context_length.h"
#include "data/tasks/hold_out.h"
#include "data/tasks/task.h"
#include "data/tokenizer/bpe_trainer.h"

namespace baton {
namespace {

class StoryTask : public Task {
 public:
  StoryTask(std::string name, const DataOptions& options, StoryItemSet training_items,
            StoryItemSet stage_items, StoryItemSet eval_items, std::shared_ptr<const Corpus> noise,
            int64_t eval_segment_length)
      : name_(std::move(name)),
        margin_(options.margin),
        eval_segment_length_(eval_segment_length),
        training_items_(std::move(training_items)),
        stage_items_(std::move(stage_items)),
        eval_items_(std::move(eval_items)),
        builder_(std::move(noise), name_ == "memorize" ? FractionRange{0, 0} : options.fact_range) {
  }

  int64_t GetMinTokenBudget() const override {
    return std::max(
        training_items_[CeilDivide(training_items_.size(), kActivationDivisor) - 1].required_tokens,
        stage_items_[0].required_tokens);
  }
  Coverage GetTrainingCoverage(int64_t token_budget) const override {
    return {training_items_.CountFitting(token_budget), training_items_.size()};
  }

  Sample MakeTrainingSample(const StageSampling& stage, int64_t segment_count,
                            Rng& rng) const override {
    const StoryItem& item = training_items_[rng.NextIndex(
        training_items_.CountFitting(segment_count * stage.segment_length))];
    return builder_.BuildTrainingSample(
        training_items_, item,
        DrawItemContextLength(item, stage.segment_length, segment_count, rng), rng,
        stage.decoy_probability);
  }

  Question MakeValidationQuestion(const StageSampling& stage, int64_t index,
                                  Rng& rng) const override {
    const StoryItem& item =
        stage_items_.GetStratifiedItem(stage.segment_count * stage.segment_length, index);
    return builder_.BuildQuestion(
        name_, stage_items_, item,
        DrawItemContextLength(item, stage.segment_length, stage.segment_count, rng), rng);
  }

  Coverage GetStageCoverage(const StageSampling& stage) const override {
    return {stage_items_.CountFitting(stage.token_budget()), stage_items_.size()};
  }

  Coverage GetEvalCoverage(int64_t length) const override {
    return {eval_items_.CountFitting(GetTokenBudget(length)), eval_items_.size()};
  }

  Question MakeEvalQuestion(int64_t length, int64_t index, Rng& rng) const override {
    const StoryItem& item = eval_items_.GetStratifiedItem(GetTokenBudget(length), index);
    return builder_.BuildQuestion(
        name_, eval_items_, item,
        GetEvalContextLength(length, item.story_token_count, eval_segment_length_, index), rng);
  }

 private:
  // Length 0 means no noise, which every story fits.
  static int64_t GetTokenBudget(int64_t length) {
    return length == 0 ? std::numeric_limits<int64_t>::max() : length;
  }

  int64_t DrawItemContextLength(const StoryItem& item, int64_t segment_length,
                                int64_t segment_count, Rng& rng) const {
    return DrawContextLength(item.required_tokens, item.tail_token_count, margin_, segment_length,
                             segment_count, rng);
  }

  std::string name_;
  std::optional<int64_t> margin_;
  int64_t eval_segment_length_;

  StoryItemSet training_items_;  // Empty unless the mode is kTraining.
  // The held-out or test items, twice. To fit a stage, an item needs room for its question and
  // answer too. `eval_items_` is empty if the mode is kTraining.
  StoryItemSet stage_items_, eval_items_;
  SampleBuilder builder_;
};

// Returns one hash per question, of its text, its answer and the statements before it.
std::vector<uint64_t> HashQuestions(const std::vector<Story>& stories) {
  std::vector<uint64_t> hashes;
  for (const Story& story : stories) {
    uint64_t hash = 0;
    for (int64_t statement_index = 0; const Story::Query& query : story.queries) {
      for (; statement_index < query.statement_count; ++statement_index)
        hash = HashText(story.statements[statement_index], hash);
      hashes.push_back(HashText(query.answer, HashText(Trim(query.question), hash)));
    }
  }
  return hashes;
}

// Adds a note on how many test questions also occur in the training stories. They are not removed,
// so that scores remain comparable with published results.
void ReportTrainTestOverlap(const std::string& name, const std::vector<Story>& test,
                            TaskContext& context) {
  std::vector<Story> training;
  try {
    std::vector<std::string> unused_notes;
    training = LoadTaskStories(context.options, name, Split::kTrain, /*finds_deciding_facts=*/false,
                               unused_notes);
  } catch (const UserError&) {
    return;  // A task that is only evaluated needs no training file.
  }
  const std::vector<uint64_t> test_hashes = HashQuestions(test);
  if (HashQuestions(training) == test_hashes)
    throw UserError("data.stories: the test file of {} is a copy of its training file", name);
  const std::vector<uint64_t> hashes = HashQuestions(
      AddPermutedCopies(std::move(training), name, context.options.permuted_copy_count));
  const std::unordered_set<uint64_t> training_hashes(hashes.begin(), hashes.end());
  const auto overlap_count = std::ranges::count_if(
      test_hashes, [&](uint64_t hash) { return training_hashes.contains(hash); });
  if (overlap_count > 0) {
    context.notes.push_back(
        std::format("{}: {} of its {} test items also occur in its training stories", name,
                    overlap_count, test_hashes.size()));
  }
}

std::unique_ptr<Task> CreateTask(const std::string& name, TaskContext& context) {
  const DataOptions& options = context.options;
  const bool is_training = context.mode == DatasetMode::kTraining;
  std::vector<Story> stories = LoadTaskStories(
      options, name, context.split(), /*finds_deciding_facts=*/!is_training, context.notes);
  for (const Story& story : stories)
    context.digest.Update(std::format("{:x} ", story.ComputeHash()));
  std::vector<Story> eval_stories =
      context.mode == DatasetMode::kTest
          ? stories
          : ExtractHoldOut(stories, name, options.held_out_fraction, &Story::ComputeHash);
  stories = is_training ? AddPermutedCopies(std::move(stories), name, options.permuted_copy_count)
                        : std::vector<Story>();
  if (context.mode == DatasetMode::kTest) ReportTrainTestOverlap(name, eval_stories, context);
  if (!context.noise) context.noise = context.OpenCorpus(CorpusSource::ForNoise(options));
  // Rename after the hold-out, so that options.rename does not change which stories are held out.
  const auto make_items = [&](std::vector<Story> selected, bool includes_tail) {
    return StoryItemSet(
        RenameEntities(std::move(selected), options), context.tokenizer, context.special_tokens,
        options, [&](const StoryItem& item) {
          return item.story_token_count +
                 (includes_tail ? std::max(item.tail_token_count, options.margin.value_or(0)) : 0);
        });
  };
  return std::make_unique<StoryTask>(
      name, options, make_items(std::move(stories), true), make_items(eval_stories, true),
      make_items(is_training ? std::vector<Story>() : eval_stories, false), context.noise,
      context.eval_lengths.segment_length);
}

std::vector<Story> LoadTrainingStories(const std::string& name, const DataOptions& options) {
  std::vector<std::string> notes;
  return RenameEntities(
      LoadTaskStories(options, name, Split::kTrain, /*finds_deciding_facts=*/false, notes),
      options);
}

void AddTokenizerText(const std::string& name, const DataOptions& options,
                      const DataCache& /*cache*/, BpeTrainer& trainer) {
  for (const Story& story : LoadTrainingStories(name, options)) {
    trainer.AddRequiredWords(story.statements.front());
    for (const std::string& statement : story.statements) {
      trainer.AddRequiredWords(' ' + statement);
      if (options.separators == SeparatorStyle::kVaried)
        trainer.AddRequiredWords(statement);  // Its form after a line break.
    }
    for (const Story::Query& query : story.queries) {
      trainer.AddRequiredWords(query.question);
      trainer.AddRequiredWords(query.answer);
    }
  }
}

std::set<std::string> CollectClasses(const std::string& name, const DataOptions& options,
                                     const DataCache& /*cache*/) {
  std::set<std::string> answers;
  for (const Story& story : LoadTrainingStories(name, options)) {
    for (const Story::Query& query : story.queries) answers.insert(query.answer);
  }
  return answers;
}

}  // namespace

TaskFamily GetStoryTaskFamily() { return {CreateTask, AddTokenizerText, CollectClasses}; }

}  // namespace baton
