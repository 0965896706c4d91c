#include "trainer/setup/curriculum.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <optional>
#include <ranges>
#include <utility>

#include "base/json/fields.h"
#include "base/json/nesting_depth.h"

namespace baton {

namespace {

// An unknown name throws a JSON exception, like any other value of the wrong type.
template <NamedEnum Enum>
Enum ReadEnumName(const nlohmann::json& json) {
  const std::optional<Enum> value = ParseEnum<Enum>(json.get<std::string>());
  if (!value) throw nlohmann::json::type_error::create(302, "unknown name " + json.dump(), &json);
  return *value;
}

}  // namespace

// Checkpoints store enums by name; by default, nlohmann::json would store their integers. It finds
// these overloads by argument-dependent lookup, so they can't be in the unnamed namespace.
static void to_json(nlohmann::json& json, Precision value) { json = GetEnumName(value); }
static void to_json(nlohmann::json& json, PipelineSchedule value) { json = GetEnumName(value); }
static void from_json(const nlohmann::json& json, Precision& value) {
  value = ReadEnumName<Precision>(json);
}
static void from_json(const nlohmann::json& json, PipelineSchedule& value) {
  value = ReadEnumName<PipelineSchedule>(json);
}

template <>
constexpr auto kJsonFields<ParallelLayout> =
    std::tuple(JsonField("pipeline", &ParallelLayout::pipeline_size),
               JsonField("micro_batch", &ParallelLayout::micro_batch_size),
               JsonField("replay", &ParallelLayout::should_recompute),
               JsonField("schedule", &ParallelLayout::schedule),
               JsonField("max_live", &ParallelLayout::max_live_segments),
               JsonField("interval", &ParallelLayout::recompute_interval),
               JsonField("strip", &ParallelLayout::strip_length),
               JsonField("graphs", &ParallelLayout::allows_cuda_graphs),
               JsonField("replay_layers", &ParallelLayout::should_recompute_layers),
               JsonField("offload", &ParallelLayout::should_offload_inputs));

template <>
constexpr auto kJsonFields<ResolvedConfig> =
    std::tuple(JsonField("hardware", &ResolvedConfig::hardware),
               JsonField("precision", &ResolvedConfig::precision),
               JsonField("layouts", &ResolvedConfig::layouts),
               JsonField("sharded", &ResolvedConfig::is_optimizer_sharded),
               JsonField("sharded_weights", &ResolvedConfig::are_weights_sharded));

template <>
constexpr auto kJsonFields<TrainingProgress> = std::tuple(
    JsonField("step", &TrainingProgress::step), JsonField("stage", &TrainingProgress::stage),
    JsonField("stage_step", &TrainingProgress::stage_step),
    JsonField("updates", &TrainingProgress::update_count),
    JsonField("frozen_updates", &TrainingProgress::frozen_update_count),
    JsonField("skipped_in_a_row", &TrainingProgress::consecutive_skip_count),
    JsonField("validated_step", &TrainingProgress::validated_step),
    JsonField("accuracy", &TrainingProgress::accuracy), JsonField("loss", &TrainingProgress::loss),
    JsonField("has_few_samples", &TrainingProgress::has_few_samples),
    JsonField("best_step", &TrainingProgress::best_step),
    JsonField("best_accuracy", &TrainingProgress::best_score),
    JsonField("first_loss", &TrainingProgress::first_loss),
    JsonField("recent_loss", &TrainingProgress::recent_loss),
    JsonField("data_fingerprint", &TrainingProgress::data_fingerprint),
    JsonField("choices", &TrainingProgress::resolved_config));

namespace {

constexpr double kAutoPromotionThreshold = 0.98;

bool ReachesThreshold(const TrainingProgress& progress, double threshold) {
  // A threshold of 0 promotes regardless of the sample count.
  return !progress.accuracy.empty() && progress.GetLowestAccuracy() >= threshold &&
         (!progress.has_few_samples || threshold == 0);
}

// Inserts the keys that checkpoints of earlier releases can lack.
void MigrateProgress(nlohmann::json& progress) {
  nlohmann::json& resolved_config = progress.at("choices");
  for (nlohmann::json& layout : resolved_config.at("layouts")) {
    layout.emplace("graphs", true);
    for (const char* key : {"replay_layers", "offload"}) layout.emplace(key, false);
  }
  resolved_config.emplace("sharded_weights", false);
  progress.emplace("frozen_updates", 0);
  if (progress.contains("first_loss")) return;
  progress.update({{"has_few_samples", false}, {"first_loss", 0}, {"recent_loss", 0}});
  progress.emplace("loss", nlohmann::json::object());
  resolved_config.emplace("sharded", false);
  for (nlohmann::json& layout : resolved_config.at("layouts")) {
    layout.emplace("schedule", "1f1b");
    for (const char* key : {"max_live", "interval", "strip"}) layout.emplace(key, 1);
  }
}

}  // namespace

void TrainingProgress::RecordTrainingLoss(double step_loss) {
  constexpr double kMovingAverageWeight = 0.2;
  if (!std::isfinite(step_loss)) return;
  if (first_loss == 0) first_loss = recent_loss = step_loss;
  recent_loss = std::lerp(recent_loss, step_loss, kMovingAverageWeight);
}

// The margin of 1 nat tolerates the rise in loss when a trained model enters a harder stage.
bool TrainingProgress::HasDiverged() const { return recent_loss > 1.25 * first_loss + 1; }

void TrainingProgress::RecordValidation(std::map<std::string, double> accuracies,
                                        std::map<std::string, double> losses, bool is_finite) {
  validated_step = step;
  accuracy = std::move(accuracies);
  loss = std::move(losses);
  const double score = ComputeValidationScore();
  const bool loses_tie = best_step > 0 && HasDiverged();
  if (!is_finite || score < best_score || (loses_tie && score == best_score)) return;
  best_score = score;
  best_step = step;
}

void TrainingProgress::AdvanceStage() {
  ++stage;
  stage_step = 0;
  accuracy.clear();
  loss.clear();
  best_score = 0;
}

void TrainingProgress::MarkCurrentStepAsBest() {
  best_step = step;
  best_score = validated_step == step ? ComputeValidationScore() : 0;
}

double TrainingProgress::ComputeValidationScore() const {
  double mean = 0;
  const size_t metric_count = accuracy.size() + loss.size();
  for (const auto& [task, task_accuracy] : accuracy) mean += task_accuracy / metric_count;
  for (const auto& [task, task_loss] : loss) mean += std::exp(-task_loss) / metric_count;
  return mean;
}

double TrainingProgress::GetLowestAccuracy() const {
  return accuracy.empty() ? 0 : std::ranges::min(accuracy | std::views::values);
}

std::string ToJson(const TrainingProgress& progress) { return nlohmann::json(progress).dump(); }

TrainingProgress ParseTrainingProgress(std::string_view json) {
  CheckJsonNestingDepth(json, "the progress");
  nlohmann::json progress = nlohmann::json::parse(json);
  MigrateProgress(progress);
  return progress;
}

std::string ToJson(const ResolvedConfig& resolved_config) {
  return nlohmann::json(resolved_config).dump();
}

ResolvedConfig ParseResolvedConfig(std::string_view json) { return nlohmann::json::parse(json); }

std::string FormatValidationMetrics(const Config& config, const TrainingProgress& progress) {
  std::string text;
  for (const WeightedTask& task : config.data.tasks) {
    const std::string& name = task.name;
    if (!progress.accuracy.contains(name) && !progress.loss.contains(name)) continue;
    text += (text.empty() ? "" : ", ") + name;
    if (progress.accuracy.contains(name))
      text += std::format(" {:.1f}%", 100 * progress.accuracy.at(name));
    if (progress.loss.contains(name)) text += std::format(" loss {:.3f}", progress.loss.at(name));
  }
  return text;
}

StageSampling GetStageShape(const Config& config, int64_t stage) {
  return {config.segment_length(),
          config.curriculum.segments[stage],
          config.curriculum.mixed,
          config.curriculum.min_fraction,
          config.curriculum.decoys[stage],
          config.curriculum.tasks[stage],
          config.curriculum.symbols[stage].value_or(0)};
}

double GetPromotionThreshold(const Config& config, int64_t stage) {
  return config.curriculum.promote_at[stage].value_or(
      stage + 1 < config.stage_count() ? kAutoPromotionThreshold : kNever);
}

bool IsPromoted(const Config& config, const TrainingProgress& progress) {
  return ReachesThreshold(progress, GetPromotionThreshold(config, progress.stage));
}

bool IsPromotionWithheld(const Config& config, const TrainingProgress& progress) {
  return config.curriculum.promote_at[progress.stage] == kAuto &&
         !IsStageFinished(config, progress) && progress.validated_step == progress.step &&
         ReachesThreshold(progress, kAutoPromotionThreshold);
}

bool IsStageFinished(const Config& config, const TrainingProgress& progress) {
  return progress.consecutive_skip_count == 0 &&
         (progress.stage_step >= config.curriculum.steps[progress.stage] ||
          IsPromoted(config, progress));
}

bool ShouldValidate(const Config& config, const TrainingProgress& progress) {
  const bool is_interval_elapsed =
      progress.stage_step % config.curriculum.validate_every[progress.stage] == 0 &&
      progress.consecutive_skip_count == 0;
  return progress.validated_step < progress.step &&
         (is_interval_elapsed || IsStageFinished(config, progress));
}

bool IsStageFinalized(const Config& config, const TrainingProgress& progress) {
  return IsStageFinished(config, progress) && !ShouldValidate(config, progress);
}

bool HasGivenUp(const Config& config, const TrainingProgress& progress) {
  return IsStageFinalized(config, progress) && progress.stage + 1 < config.stage_count() &&
         progress.best_score < config.curriculum.give_up_below[progress.stage];
}

bool IsRunFinished(const Config& config, const TrainingProgress& progress) {
  return (progress.stage + 1 == config.stage_count() && IsStageFinalized(config, progress)) ||
         HasGivenUp(config, progress);
}

double EstimateRemainingSteps(const Config& config, const TrainingProgress& progress) {
  const auto& curriculum = config.curriculum;
  // Skipped steps can push `stage_step` past curriculum.steps.
  double remaining_steps =
      IsStageFinished(config, progress)
          ? 0
          : std::max<int64_t>(curriculum.steps[progress.stage] - progress.stage_step, 1);
  for (int64_t stage = progress.stage + 1; stage < config.stage_count(); ++stage) {
    remaining_steps += static_cast<double>(curriculum.steps[stage]) * curriculum.segments[stage] /
                       curriculum.segments[progress.stage];
  }
  return remaining_steps;
}

}  // namespace baton
