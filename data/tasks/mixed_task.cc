#include "data/tasks/mixed_task.h"

#include <algorithm>
#include <format>
#include <utility>

#include "data/tasks/interleaving.h"

namespace baton {
namespace {

class MixedTask : public Task {
 public:
  struct Source : WeightedPath {
    bool Fits(int64_t token_budget) const { return task->GetMinTokenBudget() <= token_budget; }

    std::unique_ptr<Task> task;
  };

  explicit MixedTask(std::vector<Source> sources) : sources_(std::move(sources)) {}

  int64_t GetMinTokenBudget() const override {
    int64_t budget = std::numeric_limits<int64_t>::max();
    for (const Source& source : sources_)
      budget = std::min(budget, source.task->GetMinTokenBudget());
    return budget;
  }

  Coverage GetTrainingCoverage(int64_t token_budget) const override {
    Coverage total;
    for (const Source& source : sources_) {
      const Coverage coverage = source.task->GetTrainingCoverage(token_budget);
      total.fitting_count += source.Fits(token_budget) ? coverage.fitting_count : 0;
      total.total_count += coverage.total_count;
    }
    return total;
  }

  std::vector<std::string> DescribeStages(const std::vector<StageSampling>& stages) const override {
    std::vector<std::string> notes;
    for (const Source& source : sources_) {
      notes.append_range(source.task->DescribeStages(stages));
      const auto skipped_count = std::ranges::count_if(
          stages, [&](const StageSampling& stage) { return !source.Fits(stage.token_budget()); });
      if (skipped_count == 0) continue;
      notes.push_back(std::format("{} needs a stage of {} tokens, so {} of {} stages leave it out",
                                  source.path, source.task->GetMinTokenBudget(), skipped_count,
                                  stages.size()));
    }
    return notes;
  }

  Sample MakeTrainingSample(const StageSampling& stage, int64_t segment_count,
                            Rng& rng) const override {
    WeightedChoice<Task> choice;
    for (const Source& source : sources_) {
      if (source.Fits(stage.token_budget())) choice.Offer(*source.task, source.weight, rng);
    }
    const Task& task = *choice.selected;
    return task.MakeTrainingSample(
        stage, std::max(segment_count, CeilDivide(task.GetMinTokenBudget(), stage.segment_length)),
        rng);
  }

  Question MakeValidationQuestion(const StageSampling& stage, int64_t index,
                                  Rng& rng) const override {
    const auto [task, task_index] = InterleaveValidation(stage).Locate(index);
    return task->MakeValidationQuestion(stage, task_index, rng);
  }
  int64_t CountValidationSamples(const StageSampling& stage) const override {
    return InterleaveValidation(stage).CountUntilAllUsed();
  }

  Coverage GetEvalCoverage(int64_t length) const override {
    Coverage total{.fitting_count = InterleaveEvaluation(length).CountUntilFirstRepeat()};
    // The items that fit but exceed their data set's share do not count as skipped.
    total.total_count = total.fitting_count;
    for (const Source& source : sources_) {
      const Coverage coverage = source.task->GetEvalCoverage(length);
      total.total_count += coverage.total_count - coverage.fitting_count;
      total.too_short_count += coverage.too_short_count;
      total.min_tokens = std::max(total.min_tokens, coverage.min_tokens);
    }
    return total;
  }
  Question MakeEvalQuestion(int64_t length, int64_t index, Rng& rng) const override {
    const auto [task, task_index] = InterleaveEvaluation(length).Locate(index);
    return task->MakeEvalQuestion(length, task_index, rng);
  }

 private:
  Interleaving InterleaveValidation(const StageSampling& stage) const {
    Interleaving interleaving;
    for (const Source& source : sources_) {
      if (!source.Fits(stage.token_budget())) continue;
      interleaving.AddSource(*source.task, source.weight,
                             source.task->CountValidationSamples(stage));
    }
    return interleaving;
  }
  Interleaving InterleaveEvaluation(int64_t length) const {
    Interleaving interleaving;
    for (const Source& source : sources_) {
      interleaving.AddSource(*source.task, source.weight,
                             source.task->GetEvalCoverage(length).fitting_count);
    }
    return interleaving;
  }

  std::vector<Source> sources_;
};

}  // namespace

std::unique_ptr<Task> CreateMixedTask(
    const PathMix& paths, TaskContext& context,
    const std::function<std::unique_ptr<Task>(int64_t)>& create_task) {
  if (paths.size() == 1) return create_task(0);
  double total_weight = 0;
  for (const WeightedPath& path : paths) total_weight += path.weight;
  std::vector<MixedTask::Source> sources;
  for (const WeightedPath& path : paths) {
    context.digest.Update(std::format("share {:.9g}\n", path.weight / total_weight));
    sources.push_back({path, create_task(std::ssize(sources))});
  }
  return std::make_unique<MixedTask>(std::move(sources));
}

}  // namespace baton
