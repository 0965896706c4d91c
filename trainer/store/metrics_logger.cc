#include "trainer/store/metrics_logger.h"

#include <format>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/files.h"
#include "base/strings.h"
#include "trainer/config/describe.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

std::string FormatThousands(double count) {
  return count < 1e4 ? std::format("{:.0f}", count) : std::format("{:.0f}k", count / 1e3);
}

// An unused data.text or data.records is an error instead: see CheckDataPathsAreUsed().
void WarnAboutUnusedStoryData(const DataOptions& data) {
  if (HasStoryTask(data.tasks)) return;
  if (data.stories != kBuiltin) LogWarning("data.stories is set, but no task reads it");
  const bool reads_noise_as_text = HasTask(data.tasks, "text") && data.text_paths.empty();
  if (data.noise != kBuiltin && !reads_noise_as_text && !ReadsNoise(data))
    LogWarning("data.noise is set, but no task reads it");
}

// Adds `scores` to a validation's `record` and TensorBoard `scalars`, and returns them as text.
std::string AddTrackedScores(const std::vector<TrackedScore>& scores,
                             nlohmann::ordered_json& record,
                             std::map<std::string, double>& scalars) {
  std::vector<std::string> texts;
  for (const auto& [name, sample_count, exact_match, loss] : scores) {
    std::string& text = texts.emplace_back(name);
    record["tracked_samples"][name] = sample_count;
    if (exact_match) {
      record["tracked_exact_match"][name] = scalars["tracked_exact_match/" + name] = *exact_match;
      text += std::format(" {:.1f}%", 100 * *exact_match);
    }
    if (loss) {
      record["tracked_loss"][name] = scalars["tracked_loss/" + name] = *loss;
      text += std::format(" loss {:.3f}", *loss);
    }
  }
  return JoinStrings(texts, ", ");
}

}  // namespace

MetricsLogger::MetricsLogger(const RunDirectory& run_directory, const Config& config,
                             const TrainingData& data, const TrainingProgress& progress)
    : config_(config),
      data_(data),
      progress_(progress),
      metrics_writer_(run_directory.metrics_path(), progress.step, progress.validated_step),
      tensorboard_writer_(run_directory.root(), progress.step) {
  const ResolvedConfig& resolved_config = progress.resolved_config;
  std::string yaml = std::format("{} on {}, in {}:\n", RunDirectory::kConfigHeading,
                                 resolved_config.hardware, GetEnumName(resolved_config.precision));
  for (int stage_number = 1; const ParallelLayout& layout : resolved_config.layouts) {
    yaml += std::format("#   stage {}: {}\n", stage_number++, DescribeLayout(layout));
  }
  if (resolved_config.is_optimizer_sharded) yaml += "#   the ranks share the optimizer\n";
  if (resolved_config.are_weights_sharded) yaml += "#   the weights are sharded\n";
  WriteFileAtomically(run_directory.config_path(), yaml + ToYaml(config_));
}

void MetricsLogger::LogRunStart(const StartCheckpoint& start) const {
  const ParameterCounts parameter_counts = CountParameters(start.model_setup.spec());
  Log("{} with {} memory, {:.2f}M weights{}, in {} on {}", start.model_setup.backbone.family,
      config_.model.memory.kind, parameter_counts.total / 1e6,
      parameter_counts.trainable < parameter_counts.total
          ? std::format(" of which {:.2f}M train", parameter_counts.trainable / 1e6)
          : "",
      GetEnumName(progress_.resolved_config.precision), progress_.resolved_config.hardware);
  if (progress_.resolved_config.are_weights_sharded) Log("training with sharded weights (ZeRO-3)");
  for (const std::string& note : data_.notes()) LogLine(note);
  const DataOptions& data = config_.data;
  WarnAboutUnusedStoryData(data);
  if (data.version < kDataVersion)
    Log("data.version is {}: files are read as Baton 0.5.0 read them", data.version);
  if (start.checkpoint_path.empty()) return;
  if (start.is_resume || progress_.step > 0) {
    Log("{} after step {} from {}{}", start.is_resume ? "resuming" : "branching", progress_.step,
        start.checkpoint_path, start.has_optimizer_state ? "" : ", with a new optimizer");
  } else {
    Log("starting the curriculum with the weights of {}", start.checkpoint_path);
  }
  for (const ConfigDifference& change : start.config_changes) Log("  {}", change.ToString());
  if (!start.weight_transfer) return;
  for (const std::string& line : start.weight_transfer->Describe()) Log("  {}", line);
}

void MetricsLogger::LogStageStart() {
  const int64_t stage = progress_.stage;
  const StageSampling shape = GetStageShape(config_, stage);
  Log("stage {} of {}: {}{} x {} tokens; {}", stage + 1, config_.stage_count(),
      shape.mixes_lengths && shape.segment_count > 1 ? "up to " : "", shape.segment_count,
      shape.segment_length, DescribeLayout(progress_.resolved_config.layouts[stage]));
  if (!shape.tasks.empty()) Log("  its tasks are {}", FormatTasks(shape.tasks));
  if (shape.max_symbols > 0)
    Log("  its samples have at most {} digits or pairs", shape.max_symbols);
  const std::vector<TaskEligibility> tasks = data_.GetTaskEligibility(shape);
  const auto previous_tasks =
      data_.GetTaskEligibility(GetStageShape(config_, std::max<int64_t>(stage - 1, 0)));
  for (size_t i = 0; const TaskEligibility& eligibility : tasks) {
    if (!eligibility.is_active) {
      if (shape.tasks.empty() || HasTask(shape.tasks, eligibility.task))
        Log("  {} waits for a stage of {} segments", eligibility.task,
            eligibility.min_segment_count);
    } else if (!previous_tasks[i].is_active && eligibility.total_count == 1) {
      Log("  {} joins", eligibility.task);  // A generated task has no question count.
    } else if (!previous_tasks[i].is_active ||
               (stage == 0 && eligibility.fitting_count < eligibility.total_count)) {
      Log("  {} joins: {} of its {} questions fit", eligibility.task, eligibility.fitting_count,
          eligibility.total_count);
    } else if (stage + 1 == config_.stage_count() &&
               eligibility.fitting_count < eligibility.total_count) {
      Log("  {}: {} of its {} questions are too long for any stage", eligibility.task,
          eligibility.total_count - eligibility.fitting_count, eligibility.total_count);
    }
    ++i;
  }
  recent_ = {};
  since_stage_start_ = {};
  stage_step_count_ = 0;
}

void MetricsLogger::LogTrainStep(const StepResult& result, double step_seconds) {
  nlohmann::ordered_json record({{"kind", "train"},
                                 {"step", progress_.step},
                                 {"stage", progress_.stage + 1},
                                 {"segments", config_.curriculum.segments[progress_.stage]},
                                 {"loss", result.loss},
                                 {"lr", result.learning_rate},
                                 {"gradient_norm", result.gradient_norm},
                                 {"tokens", result.token_count},
                                 {"seconds", step_seconds}});
  std::map<std::string, double> scalars{
      {"train/loss", result.loss},
      {"train/lr", result.learning_rate},
      {"train/gradient_norm", result.gradient_norm},
      {"train/segments", config_.curriculum.segments[progress_.stage]},
      {"train/tokens_per_s", result.token_count / step_seconds}};
  if (result.memory_learning_rate)
    record["memory_lr"] = scalars["train/memory_lr"] = *result.memory_learning_rate;
  for (const auto& [key, value] : result.memory_metrics) {
    record[key] = value;
    scalars[key.contains('/') ? key : "train/" + key] = value;
  }
  metrics_writer_.Write(record);
  tensorboard_writer_.WriteScalars(progress_.step, scalars);
  if (result.is_skipped)
    LogWarning("step {} was skipped: its gradient is not finite", progress_.step);
  UpdateProgressBar(result);
}

void MetricsLogger::UpdateProgressBar(const StepResult& result) {
  ++stage_step_count_;
  ++recent_.step_count;
  recent_.token_count += result.token_count;
  recent_.loss_sum += result.loss;
  if (!progress_bar_.ShouldRedraw()) return;
  const double remaining_seconds =
      EstimateRemainingSteps(config_, progress_) * since_stage_start_.seconds() / stage_step_count_;
  const std::string accuracy = progress_.accuracy.empty()
                                   ? "-"
                                   : std::format("{:.0f}%", 100 * progress_.GetLowestAccuracy());
  progress_bar_.Show(
      std::format("stage {}/{} step {}", progress_.stage + 1, config_.stage_count(),
                  progress_.step),
      1.0 * progress_.stage_step / config_.curriculum.steps[progress_.stage],
      std::format("loss {:.3f}  acc {}  {} tok/s  <{} left", recent_.loss_sum / recent_.step_count,
                  accuracy, FormatThousands(recent_.token_count / recent_.stopwatch.seconds()),
                  FormatDuration(remaining_seconds)));
  recent_ = {};
}

void MetricsLogger::LogValidation(const std::map<std::string, int64_t>& sample_counts,
                                  const std::vector<TrackedScore>& tracked_scores) {
  std::string shortfall;
  for (const auto& [task, count] : sample_counts) {
    if (count < config_.curriculum.validate_samples)
      shortfall += std::format("; {} has {}", task, FormatCount(count, "held-out sample"));
  }
  nlohmann::ordered_json record({{"kind", "validation"},
                                 {"step", progress_.step},
                                 {"stage", progress_.stage + 1},
                                 {"segments", config_.curriculum.segments[progress_.stage]},
                                 {"samples", std::ranges::min(sample_counts | std::views::values)},
                                 {"exact_match", progress_.accuracy}});
  if (!progress_.loss.empty()) record["task_loss"] = progress_.loss;
  if (!shortfall.empty()) record["task_samples"] = sample_counts;
  std::map<std::string, double> scalars;
  const std::string tracked_text = AddTrackedScores(tracked_scores, record, scalars);
  metrics_writer_.Write(record);
  for (const auto& [task, accuracy] : progress_.accuracy) scalars["exact_match/" + task] = accuracy;
  for (const auto& [task, loss] : progress_.loss) scalars["validation_loss/" + task] = loss;
  tensorboard_writer_.WriteScalars(progress_.step, scalars);
  std::string_view stage_outcome;
  if (IsPromoted(config_, progress_)) {
    stage_outcome = "; the stage is passed";
  } else if (IsStageFinished(config_, progress_)) {
    stage_outcome = "; the stage's steps are used up";
  }
  if (progress_.has_few_samples)
    shortfall += std::format(", and passing a stage takes {}", kMinPromotionSamples);
  Log("step {}, validation: {}{}{}", progress_.step, FormatValidationMetrics(config_, progress_),
      shortfall, stage_outcome);
  if (!tracked_text.empty()) Log("  tracked: {}", tracked_text);
}

}  // namespace baton
