// A run's position in its curriculum, and the decisions that follow from it and the config.
//
// A curriculum is a list of stages, usually with more segments per sample in each. A stage goes
// through these states:
//
//   training --(steps used up, or IsPromoted)--> IsStageFinished
//            --(last step validated)-----------> IsStageFinalized
//            --> the next stage, HasGivenUp, or after the last stage IsRunFinished
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "data/mix.h"
#include "trainer/config/config.h"
#include "trainer/plan/layout.h"

namespace baton {

// Promotion needs at least this many distinct validation samples of each task, unless
// curriculum.validate_samples is smaller.
inline constexpr int64_t kMinPromotionSamples = 10;

// The values chosen for the config's `auto` keys, and the hardware that they were chosen for.
struct ResolvedConfig {
  std::string hardware;  // Runtime::hardware_description().
  Precision precision = Precision::kFp32;
  std::vector<ParallelLayout> layouts;  // Indexed by stage.
  bool is_optimizer_sharded = false;    // ZeRO-1.
  bool are_weights_sharded = false;     // ZeRO-3, which implies ZeRO-1.
};

// The training state that a checkpoint stores besides the weights and the optimizer state.
struct TrainingProgress {
  int64_t step = 0;          // Completed steps over all stages.
  int64_t stage = 0;         // The 0-based stage of the last completed step.
  int64_t stage_step = 0;    // Completed steps in `stage`.
  int64_t update_count = 0;  // Optimizer updates since its last restart; excludes skipped steps.
  int64_t frozen_update_count = 0;     // The part of `update_count` with a frozen backbone.
  int64_t consecutive_skip_count = 0;  // The latest steps with a non-finite gradient.

  // The stage's latest validation: exact match and loss by task, for the tasks that have them.
  int64_t validated_step = 0;
  std::map<std::string, double> accuracy, loss;
  bool has_few_samples = false;  // A task had too few distinct samples for promotion.
  // The stage's best validation by ComputeValidationScore(). The later step wins a tie, unless
  // training has diverged.
  int64_t best_step = 0;
  double best_score = 0;

  // The first finite training loss and an exponential moving average; 0 before the first step.
  double first_loss = 0, recent_loss = 0;

  std::string data_fingerprint;  // A resume must read training data with the same fingerprint.
  ResolvedConfig resolved_config;

  // For an optimizer whose state is zero.
  void ResetUpdateCounts() { update_count = frozen_update_count = 0; }
  // Updates `first_loss` and `recent_loss`, unless `step_loss` is not finite.
  void RecordTrainingLoss(double step_loss);
  // Returns true if `recent_loss` is far above `first_loss`.
  bool HasDiverged() const;
  // Stores a validation of the current step and updates the best step. If `is_finite` is false,
  // some logits were not finite, and the step cannot become the best.
  void RecordValidation(std::map<std::string, double> accuracies,
                        std::map<std::string, double> losses = {}, bool is_finite = true);
  // Moves to the next stage and clears the validation results.
  void AdvanceStage();
  // Makes the current step the best, for when the best step's weights are unavailable.
  void MarkCurrentStepAsBest();
  // Returns the mean over all task accuracies and, for each task loss, 1 / perplexity.
  double ComputeValidationScore() const;
  // Returns the minimum over the tasks, or 0 if no task has an accuracy.
  double GetLowestAccuracy() const;
};

std::string ToJson(const TrainingProgress& progress);
TrainingProgress ParseTrainingProgress(std::string_view json);
std::string ToJson(const ResolvedConfig& resolved_config);
ResolvedConfig ParseResolvedConfig(std::string_view json);

// Formats the latest validation like "qa1 98.5%, text loss 3.120".
std::string FormatValidationMetrics(const Config& config, const TrainingProgress& progress);

// Returns the segment count, tasks and other sampling options of the 0-based `stage`.
StageSampling GetStageShape(const Config& config, int64_t stage);

// Returns the validation accuracy that ends `stage` early, or kNever.
double GetPromotionThreshold(const Config& config, int64_t stage);
// Returns true if every task reached the promotion threshold in the latest validation.
bool IsPromoted(const Config& config, const TrainingProgress& progress);
// Returns true if the current step's validation would end the stage if it were not the last.
bool IsPromotionWithheld(const Config& config, const TrainingProgress& progress);
// Returns true if the stage is promoted or has used all its steps. A stage never ends on a skipped
// step, since the end of a stage saves a checkpoint.
bool IsStageFinished(const Config& config, const TrainingProgress& progress);
// Returns true if the current step is not validated yet, and is a multiple of
// curriculum.validate_every or the stage's last. That includes a resume after an interrupted
// validation, or with fewer curriculum.steps.
bool ShouldValidate(const Config& config, const TrainingProgress& progress);
// Returns true if the stage is finished and its last step is validated.
bool IsStageFinalized(const Config& config, const TrainingProgress& progress);
// Returns true if a stage before the last was finalized with a best score below
// curriculum.give_up_below.
bool HasGivenUp(const Config& config, const TrainingProgress& progress);
// Returns true if the last stage is finalized or the run has given up.
bool IsRunFinished(const Config& config, const TrainingProgress& progress);

// Returns the remaining work if no stage ends early, in steps of the current stage. A step of a
// later stage is weighted by the ratio of their segment counts.
double EstimateRemainingSteps(const Config& config, const TrainingProgress& progress);

}  // namespace baton
