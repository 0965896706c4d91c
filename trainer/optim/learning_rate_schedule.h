// The learning-rate schedule: linear warmup, a constant phase and linear decay in each curriculum
// stage (warmup-stable-decay).
//
//   train.lr |      ______________
//            |    /                \_
//            |  /                    \_  train.decay_to * train.lr
//            |/
//            +------+-------------+-----+-> step within the stage
//             warmup               decay    (fractions of curriculum.steps)
//
// With 10 steps, lr = 2, warmup = 0.2, decay = 0.4 and decay_to = 0.2, the learning rates are
// 1, 2, 2, 2, 2, 2, 1.6, 1.2, 0.8, 0.4. Where warmup and decay overlap, the lower value applies.
// The memory's weights follow the same schedule with the peak train.memory_lr.
#pragma once

#include "trainer/config/config.h"
#include "trainer/optim/step_settings.h"
#include "trainer/setup/curriculum.h"

namespace baton {

// Returns train.lr or train.memory_lr for the 0-based `stage`, with auto resolved.
double GetPeakLearningRate(const Config& config, int64_t stage, WeightRole role);

// Returns the learning rate of the weights with `role` in the step that follows `progress`, if they
// are not frozen.
double ComputeLearningRate(const Config& config, const TrainingProgress& progress,
                           WeightRole role = WeightRole::kBackbone);

// Returns the optimizer's settings for that step.
StepSettings MakeStepSettings(const Config& config, const TrainingProgress& progress);

}  // namespace baton
