#include "trainer/sweep/effective_values.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "trainer/config/defaults.h"
#include "trainer/config/describe.h"
#include "trainer/config/legacy_memory.h"
#include "trainer/optim/learning_rate_schedule.h"

namespace baton {
namespace {

// Replaces `auto` in the backbone's keys and in model.segment, for a model without a checkpoint.
void ResolveScratchModel(Config& config) try {
  auto& model = config.model;
  model.segment = model.segment.value_or(kDefaultSegmentLength);
  model.arch = model.arch.value_or(kDefaultBackboneFamily);
  BackboneShape shape = model.shape;
  shape.vocab_size = shape.vocab_size.value_or(config.data.vocab_size);
  const Architecture backbone = MakeArchitecture(*model.arch, shape, *model.segment);
  model.shape = {backbone.layer_count,   backbone.hidden_size,       backbone.head_count,
                 backbone.kv_head_count, backbone.intermediate_size, model.shape.vocab_size};
} catch (const UserError&) {
  return;  // The trial reports its invalid shape.
}

// Gives each per-stage key of `config` one spelling for all the values that train alike.
void ResolveStageValues(Config& config) {
  const Config original = config;
  auto& curriculum = config.curriculum;
  const auto resolve = [&]<typename T>(PerStage<T>& values, const auto& get_value) {
    values.values.clear();
    for (int64_t stage = 0; stage < original.stage_count(); ++stage)
      values.values.push_back(get_value(stage));
  };
  resolve(config.train.lr, [&](int64_t stage) {
    return GetPeakLearningRate(original, stage, WeightRole::kBackbone);
  });
  resolve(config.train.memory_lr,
          [&](int64_t stage) { return GetPeakLearningRate(original, stage, WeightRole::kMemory); });
  // A warmup of at most one step already has the peak learning rate in its first step.
  resolve(config.train.warmup, [&](int64_t stage) {
    const std::optional<double> warmup = original.train.warmup[stage];
    return warmup && *warmup * curriculum.steps[stage] <= 1 ? 0 : warmup;
  });
  resolve(curriculum.validate_every, [&](int64_t stage) {
    return std::min(original.curriculum.validate_every[stage], curriculum.steps[stage]);
  });
  resolve(curriculum.tasks, [&](int64_t stage) {
    const TaskMix& tasks = original.curriculum.tasks[stage];
    return tasks.empty() ? config.data.tasks : tasks;
  });
}

}  // namespace

std::vector<std::map<std::string, std::string>> ListEffectiveValues(
    Config config, const TrainingContext& context) {
  NormalizeMemoryForDigest(config);
  if (context.IsFromScratch(config)) ResolveScratchModel(config);
  ResolveStageValues(config);
  std::vector<std::map<std::string, std::string>> stage_values(config.stage_count());
  for (const ConfigField& field : BindFields(config)) {
    if (!field.IsUsedBy(config) ||
        (IsEnvironmentKey(field.key) && !context.varied_keys.contains(field.key)))
      continue;
    const std::vector<std::string> texts = field.get();
    for (size_t stage = 0; stage < stage_values.size(); ++stage) {
      stage_values[stage][field.key] =
          field.is_per_stage && texts.size() > 1 ? texts[stage] : JoinStrings(texts, ",");
    }
  }
  for (int64_t stage = 0; std::map<std::string, std::string>& values : stage_values) {
    for (const std::string_view key : ListIgnoredKeys(config, stage, context))
      values.erase(std::string(key));
    // The fraction matters only through the shortest sample that it allows.
    values["curriculum.min_fraction"] =
        FormatValue(StageSampling{.segment_count = config.curriculum.segments[stage++],
                                  .mixes_lengths = config.curriculum.mixed,
                                  .min_length_fraction = config.curriculum.min_fraction}
                        .GetMinSegmentCount());
  }
  return stage_values;
}

}  // namespace baton
