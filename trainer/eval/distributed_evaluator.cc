#include "trainer/eval/distributed_evaluator.h"

#include "trainer/eval/batch_scoring.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

// Prompts from a file are stored in memory in full, so a batch of them ends at this token count.
constexpr int64_t kMaxBatchTokens = int64_t{1} << 25;

}  // namespace

std::vector<SampleResult> DistributedEvaluator::EvaluateSamples(
    const std::function<std::optional<EvalSample>()>& next_sample, int pipeline_size) const {
  const World& world = evaluator.world();
  std::string lines;
  const auto evaluate_own_samples = [&] {
    for (std::optional<EvalSample> pending_sample = next_sample(); pending_sample;) {
      if (pipeline_size == 1) world.activity().RecordProgressAndCheckStop();
      std::vector<EvalSample> batch;
      for (int64_t batch_token_count = 0;
           pending_sample && std::ssize(batch) < evaluator.batch_size() &&
           batch_token_count < kMaxBatchTokens;
           pending_sample = next_sample()) {
        batch_token_count += pending_sample->question.prompt.owned_token_count();
        batch.push_back(*std::move(pending_sample));
      }
      const std::vector<SampleResult> results = ScoreBatch(*this, pipeline_size, std::move(batch));
      if (pipeline_size > 1 && world.rank() > 0) continue;
      if (on_batch) on_batch(results);
      RemoveBatchSnapshots(*this, results);
      lines += ToJsonLines(results);
    }
  };
  world.RunInterruptible([&] {
    if (sharded_inference == nullptr) return evaluate_own_samples();
    sharded_inference->Run(evaluate_own_samples);
  });
  std::vector<SampleResult> all_results;
  for (const std::string& text : world.AllGather(lines))
    std::ranges::move(ParseSampleResults(text), std::back_inserter(all_results));
  std::ranges::sort(all_results, {}, &SampleResult::id);
  if (const auto count = std::ranges::count(all_results, true, &SampleResult::has_unknown_class))
    Log("{} targets are none of the model's classes", count);
  if (const auto count = std::ranges::count(all_results, false, &SampleResult::is_finite))
    Log("{} answers count as wrong because {}", count, kNonFiniteMessage);
  return all_results;
}

std::vector<SampleResult> DistributedEvaluator::EvaluateSamples(
    const SampleIds& sample_ids,
    const std::function<Question(int64_t, int64_t)>& make_question) const {
  const World& world = evaluator.world();
  const auto has_loss = [&](const SampleId& id) {
    return HasLoss(make_question(id.entry_index, id.sample_index));
  };
  const bool prefers_wavefront =
      2 * std::ssize(sample_ids) <= world.size() && std::ranges::none_of(sample_ids, has_loss);
  const int pipeline_size = prefers_wavefront ? evaluator.pipeline_size() : 1;
  const int pipeline_count = world.size() / pipeline_size;
  size_t next_index = world.rank() / pipeline_size;
  const auto next_sample = [&]() -> std::optional<EvalSample> {
    if (next_index >= sample_ids.size()) return std::nullopt;
    const SampleId id = sample_ids[next_index];
    next_index += pipeline_count;
    return EvalSample{make_question(id.entry_index, id.sample_index), id};
  };
  return EvaluateSamples(next_sample, pipeline_size);
}

DistributedEvaluator::SampleIds DistributedEvaluator::ListSampleIds(int64_t entry_count,
                                                                    int64_t samples_per_entry) {
  SampleIds sample_ids;
  for (int64_t i = 0; i < entry_count * samples_per_entry; ++i)
    sample_ids.push_back({i / samples_per_entry, i % samples_per_entry});
  return sample_ids;
}

}  // namespace baton
