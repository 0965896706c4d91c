#include "trainer/setup/data_setup.h"

#include <memory>
#include <optional>
#include <utility>

#include "trainer/setup/curriculum.h"
#include "trainer/setup/rank_check.h"
#include "trainer/ui/progress_bar.h"

namespace baton {
namespace {

// Collective. Returns Dataset(arguments..., preparation). All ranks construct it at the same time,
// and divide the work through the cache.
template <typename Dataset, typename... Arguments>
Dataset PrepareOnAllRanks(const World& world, const Arguments&... arguments) {
  // The dataset keeps the callback, which must do nothing once the preparation has ended.
  struct Progress {
    RankActivity& activity;
    std::string title;
    std::optional<ProgressBar> bar;
  };
  const auto progress = std::make_shared<Progress>(world.activity());
  const PreparationOptions preparation{
      .rank = world.rank(),
      .world_size = world.size(),
      .thread_count = world.thread_count(),
      .report_progress = [weak = std::weak_ptr(progress)](std::string_view title, double fraction) {
        const std::shared_ptr<Progress> current = weak.lock();
        if (!current) return;
        current->activity.RecordProgressAndCheckStop();
        if (title.empty()) return;
        // A new bar restarts the estimate of the remaining time.
        if (std::exchange(current->title, title) != title) current->bar.emplace();
        current->bar->Show(title, fraction);
      }};
  std::optional<Dataset> dataset;
  world.RunInterruptible([&] { dataset.emplace(arguments..., preparation); });
  return std::move(*dataset);
}

std::vector<StageSampling> ListStageShapes(const Config& config) {
  std::vector<StageSampling> stages(config.stage_count());
  for (int64_t stage = 0; stage < std::ssize(stages); ++stage)
    stages[stage] = GetStageShape(config, stage);
  return stages;
}

}  // namespace

TrainingData OpenUncheckedTrainingData(const ModelSetup& model_setup, const World& world) {
  auto data = PrepareOnAllRanks<TrainingData>(world, model_setup.config.data, model_setup.tokenizer,
                                              model_setup.GetSpecialTokens(),
                                              &model_setup.trained_documents);
  CheckRanksAgree(world, "the training data", data.fingerprint());
  data.AddStageNotes(ListStageShapes(model_setup.config));
  return data;
}

TrainingData OpenTrainingData(const ModelSetup& model_setup, const World& world) {
  TrainingData data = OpenUncheckedTrainingData(model_setup, world);
  data.ValidateStages(ListStageShapes(model_setup.config));
  return data;
}

TestData OpenTestData(const ModelSetup& model_setup, DatasetMode mode, const World& world,
                      const std::vector<SampleLength>& lengths) {
  const Config& config = model_setup.config;
  EvalLengthOptions length_options{
      .default_text_length = config.segment_length() * config.curriculum.segments.values.back(),
      .segment_length = lengths.empty() ? 0 : config.segment_length()};
  for (const SampleLength& length : lengths) {
    (length.is_in_segments ? length_options.token_budgets : length_options.lengths)
        .push_back(length.ToTokens(config.segment_length()));
  }
  auto data = PrepareOnAllRanks<TestData>(world, config.data, model_setup.tokenizer,
                                          model_setup.GetSpecialTokens(), mode, length_options,
                                          &model_setup.trained_documents);
  CheckRanksAgree(world, "the evaluation data", data.fingerprint());
  return data;
}

}  // namespace baton
