#include "trainer/optim/learning_rate_schedule.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

// train.warmup = auto is this fraction of a stage's steps, but at most kMaxAutoWarmupSteps.
constexpr double kAutoWarmupFraction = 0.1;
constexpr double kMaxAutoWarmupSteps = 100;

int64_t CountUpdates(const TrainingProgress& progress, WeightRole role) {
  return progress.update_count - (role == WeightRole::kBackbone ? progress.frozen_update_count : 0);
}

// Returns the first stage that updates the current optimizer state of the weights with `role`.
int64_t FindWarmupStage(const Config& config, int64_t current_stage, WeightRole role) {
  if (config.train.restart_optimizer) return current_stage;
  int64_t stage = 0;
  while (role == WeightRole::kBackbone && stage < current_stage &&
         config.train.freeze_backbone[stage])
    ++stage;
  return stage;
}

}  // namespace

// The auto value of train.lr is lower for full fine-tuning of a pretrained model.
double GetPeakLearningRate(const Config& config, int64_t stage, WeightRole role) {
  if (role == WeightRole::kMemory && config.train.memory_lr[stage] != kAuto)
    return *config.train.memory_lr[stage];
  if (config.train.lr[stage] != kAuto) return *config.train.lr[stage];
  return config.model.pretrained.empty() || config.model.tuning.kind != TuningKind::kFull ? 1e-3
                                                                                          : 1e-5;
}

double ComputeLearningRate(const Config& config, const TrainingProgress& progress,
                           WeightRole role) {
  const auto& train = config.train;
  const double step_count = config.curriculum.steps[progress.stage];
  const double step_number = std::min(progress.stage_step + 1.0, step_count);  // 1-based.

  double warmup_position = step_number;
  double warmup_steps = train.warmup[progress.stage].value_or(0) * step_count;
  if (train.warmup[progress.stage] == kAuto) {
    // Counts the weights' updates, so a new stage warms up only those whose optimizer state is
    // zero.
    warmup_position = CountUpdates(progress, role) + 1.0;
    const int64_t warmup_stage = FindWarmupStage(config, progress.stage, role);
    warmup_steps =
        std::min(kAutoWarmupFraction * config.curriculum.steps[warmup_stage], kMaxAutoWarmupSteps);
  }
  double scale = warmup_position < warmup_steps ? warmup_position / warmup_steps : 1;

  const double decay_steps = train.decay[progress.stage] * step_count;
  const double remaining_steps = step_count - step_number;
  if (remaining_steps < decay_steps)
    scale = std::min(scale, std::lerp(train.decay_to, 1.0, remaining_steps / decay_steps));
  return scale * GetPeakLearningRate(config, progress.stage, role);
}

StepSettings MakeStepSettings(const Config& config, const TrainingProgress& progress) {
  const auto make_settings = [&](WeightRole role) {
    return UpdateSettings{ComputeLearningRate(config, progress, role),
                          CountUpdates(progress, role) + 1};
  };
  StepSettings settings{.classifier_head = make_settings(WeightRole::kClassifierHead),
                        .memory = make_settings(WeightRole::kMemory)};
  if (!config.train.freeze_backbone[progress.stage])
    settings.backbone = make_settings(WeightRole::kBackbone);
  return settings;
}

}  // namespace baton
