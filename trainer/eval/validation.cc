#include "trainer/eval/validation.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "trainer/setup/curriculum.h"

namespace baton {

ValidationResult RunValidation(const DistributedEvaluator& evaluator, const TrainingData& data,
                               const Config& config, int64_t stage) {
  const StageSampling sampling = GetStageShape(config, stage);
  std::vector<TaskEligibility> tasks = data.GetTaskEligibility(sampling);
  std::erase_if(tasks, [](const TaskEligibility& task) { return !task.is_active; });

  ValidationResult result;
  const int64_t requested_count = config.curriculum.validate_samples;
  // With data.version 1, stages must be promoted at the same steps as in Baton 0.5.0, which
  // repeated samples to reach `requested_count`.
  const bool should_repeat_samples = config.data.version == 1;
  DistributedEvaluator::SampleIds sample_ids;
  for (int64_t task_index = 0; task_index < std::ssize(tasks); ++task_index) {
    const std::string& task = tasks[task_index].task;
    const int64_t distinct_count = data.CountValidationSamples(sampling, task, requested_count);
    result.sample_counts[task] = distinct_count;
    const int64_t sample_count = should_repeat_samples ? requested_count : distinct_count;
    for (int64_t i = 0; i < sample_count; ++i) sample_ids.emplace_back(task_index, i);
  }

  const auto make_question = [&](int64_t task_index, int64_t sample_index) {
    return data.MakeValidationQuestion(sampling, tasks[task_index].task, sample_index);
  };
  std::map<std::string, ScoreAccumulator> task_scores;
  for (const SampleResult& sample : evaluator.EvaluateSamples(sample_ids, make_question))
    task_scores[sample.task].Add(sample);

  for (const auto& [task, scores] : task_scores) {
    result.is_finite = result.is_finite && scores.is_finite;
    if (scores.exact_match.total_count > 0) {
      result.accuracy[task] = scores.exact_match.value();
      if (scores.exact_match.total_count < std::min(requested_count, kMinPromotionSamples))
        result.has_few_samples = true;
    }
    if (scores.scored_bytes > 0) {
      // JSON cannot represent infinity.
      result.loss[task] =
          scores.is_finite ? scores.losses.mean() : std::numeric_limits<float>::max();
    }
  }
  return result;
}

}  // namespace baton
