#include "trainer/eval/length_tracker.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <ranges>

#include "base/error.h"
#include "trainer/setup/curriculum.h"
#include "trainer/setup/data_setup.h"

namespace baton {

LengthTracker::LengthTracker(const ModelSetup& model_setup, const World& world)
    : config_(model_setup.config) {
  if (config_.curriculum.validate_lengths.empty()) return;
  try {
    lengths_ =
        ParseEvalLengths(config_.curriculum.validate_lengths, config_.curriculum.validate_samples);
  } catch (const UserError& error) {
    throw UserError("curriculum.validate_lengths: {}", error.what());
  }
  data_ = OpenTestData(model_setup, DatasetMode::kHeldOut, world,
                       {std::from_range, lengths_ | std::views::transform(&EvalLength::length)});
  for (const EvalLength& length : lengths_) {
    const auto has_samples = [&](const WeightedTask& task) {
      return CountSamples(task.name, length) > 0;
    };
    if (std::ranges::any_of(config_.data.tasks, has_samples)) continue;
    throw UserError("curriculum.validate_lengths has {}, but no held-out sample of {} fits it",
                    FormatLength(length.length), FormatTasks(config_.data.tasks));
  }
}

int64_t LengthTracker::CountSamples(const std::string& task, const EvalLength& length) const {
  const int64_t segment_length = config_.segment_length();
  return ChooseSampleCount(task, length.length.ToTokens(segment_length), length.sample_count,
                           data_->GetCoverage(task, length.length, segment_length).fitting_count);
}

std::vector<TrackedScore> LengthTracker::Evaluate(const DistributedEvaluator& evaluator,
                                                  const TrainingData& training_data,
                                                  int64_t stage) const {
  const std::vector<TaskEligibility> tasks =
      training_data.GetTaskEligibility(GetStageShape(config_, stage));
  std::vector<TrackedScore> scores;
  // A batch has one length, so that short samples don't wait for long ones.
  for (const EvalLength& length : lengths_) {
    DistributedEvaluator::SampleIds sample_ids;
    for (const auto [task_index, task] : std::views::enumerate(tasks)) {
      const int64_t sample_count = task.is_active ? CountSamples(task.task, length) : 0;
      for (int64_t i = 0; i < sample_count; ++i) sample_ids.emplace_back(task_index, i);
    }
    if (sample_ids.empty()) continue;
    const auto make_question = [&](int64_t task_index, int64_t sample_index) {
      return data_->MakeQuestion(tasks[task_index].task, length.length, config_.segment_length(),
                                 sample_index);
    };
    std::map<int64_t, ScoreAccumulator> totals_by_task;
    for (const SampleResult& result : evaluator.EvaluateSamples(sample_ids, make_question))
      totals_by_task[result.entry_index].Add(result);
    for (const auto& [task_index, totals] : totals_by_task) {
      TrackedScore& score = scores.emplace_back(
          std::format("{}@{}", tasks[task_index].task, FormatLength(length.length)),
          totals.sample_count);
      if (totals.exact_match.total_count > 0) score.exact_match = totals.exact_match.value();
      if (totals.scored_bytes > 0) score.loss = totals.is_finite ? totals.losses.mean() : NAN;
    }
  }
  return scores;
}

}  // namespace baton
