#include "trainer/store/run_status.h"

#include <deque>
#include <format>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/strings.h"
#include "trainer/config/parse.h"
#include "trainer/store/checkpoint_file.h"
#include "trainer/store/metrics_file.h"
#include "trainer/store/run_directory.h"
#include "trainer/store/run_lock.h"
#include "trainer/store/stop_listener.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/stopwatch.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kRecentStepCount = 100;

struct RunState {
  TrainingProgress progress;
  int64_t saved_step = 0;                  // The step of the newest readable checkpoint.
  Json loss;                               // The latest training loss, or null.
  std::deque<double> recent_step_seconds;  // Durations of the current stage's latest steps.
};

// Reads the progress of the newest checkpoint, and advances it by the later records in
// metrics.jsonl.
RunState ReadRunState(const RunDirectory& run_directory) {
  RunState state;
  TrainingProgress& progress = state.progress;
  std::string damage_report;
  for (const auto& [step, path] : run_directory.ListCheckpoints(damage_report)) {
    try {
      progress = CheckpointFile(path).ReadProgress().value_or(TrainingProgress());
      break;
    } catch (const UserError&) {
      continue;  // The file is damaged, or the job has just pruned it.
    }
  }
  state.saved_step = progress.step;
  int64_t timed_stage = 0;
  ReadMetrics(run_directory.metrics_path(), state.saved_step - int64_t{kRecentStepCount},
              [&](const MetricsRecord& record) {
                if (record.kind == "validation" && record.step > progress.validated_step)
                  progress.RecordValidation(record.exact_match, record.task_loss);
                if (record.kind != "train") return;
                if (std::exchange(timed_stage, record.stage) != record.stage)
                  state.recent_step_seconds.clear();
                state.recent_step_seconds.push_back(record.seconds);
                if (state.recent_step_seconds.size() > kRecentStepCount)
                  state.recent_step_seconds.pop_front();
                state.loss = record.loss;
                if (record.step <= progress.step) return;
                if (record.stage > progress.stage + 1) progress.AdvanceStage();
                progress.step = record.step;
                ++progress.stage_step;
              });
  return state;
}

// Describes what remains until the current stage ends.
std::string FormatPromotion(const Config& config, const TrainingProgress& progress) {
  const auto& curriculum = config.curriculum;
  if (IsPromoted(config, progress)) return "the stage is passed";
  if (IsStageFinished(config, progress)) return "the stage's steps are used up";
  const double threshold = GetPromotionThreshold(config, progress.stage);
  const int64_t remaining_steps = curriculum.steps[progress.stage] - progress.stage_step;
  if (threshold == kNever)
    return std::format("promote_at is never, so the stage runs {} more steps", remaining_steps);
  std::vector<std::string> tasks_below_threshold;
  for (const WeightedTask& task : config.data.tasks) {
    const auto entry = progress.accuracy.find(task.name);
    if (entry != progress.accuracy.end() && entry->second < threshold)
      tasks_below_threshold.push_back(task.name);
  }
  const int64_t validation_interval = curriculum.validate_every[progress.stage];
  return std::format(
      "{}; the next validation is in {} steps, and the stage ends anyway in {}",
      tasks_below_threshold.empty()
          ? "no task has an accuracy in this stage"
          : std::format("{} {} below {:g}%", JoinStrings(tasks_below_threshold, ", "),
                        tasks_below_threshold.size() == 1 ? "is" : "are", 100 * threshold),
      std::min(remaining_steps, validation_interval - progress.stage_step % validation_interval),
      remaining_steps);
}

std::string FormatStatusText(const Json& status, const Config& config,
                             const TrainingProgress& progress) {
  const auto get_string = [&](const char* key) { return status[key].get<std::string>(); };
  std::string text = "state       " + get_string("state");
  if (status["job"].is_string())
    text += std::format(": {}, whose last step ended {} ago", get_string("job"),
                        FormatDuration(status["seconds_since_step"]));
  if (get_string("state") == "not running")
    text += status["saved_step"] > 0 ? "; train.log says why, and its train command resumes it"
                                     : ", with no checkpoint; train.log says why";
  text += std::format("\nstage       {} of {}, with {}: step {} of at most {}\n",
                      progress.stage + 1, config.stage_count(),
                      FormatCount(config.curriculum.segments[progress.stage], "segment"),
                      progress.stage_step, config.curriculum.steps[progress.stage]);
  text +=
      std::format("step        {}; saved up to {}\n", progress.step, status["saved_step"].dump());
  if (status["loss"].is_number())
    text += std::format("loss        {:.4f}\n", status["loss"].get<double>());
  if (const std::string scores = FormatValidationMetrics(config, progress); !scores.empty()) {
    text += std::format("validation  {} (step {})\n", scores, progress.validated_step);
  }
  text += std::format("promotion   {}\n", get_string("promotion"));
  if (status["seconds_left"].is_number() && !IsRunFinished(config, progress)) {
    text += std::format("time left   about {} of steps, or less if stages end early\n",
                        FormatDuration(status["seconds_left"]));
  }
  return text;
}

}  // namespace

std::string FormatRunStatus(const std::filesystem::path& run_path, bool as_json) {
  const RunDirectory run_directory(run_path);
  const std::optional<std::string> lock_holder = FindLockHolder(run_path);
  if (!std::filesystem::exists(run_directory.config_path())) {
    if (!lock_holder) throw UserError("{} holds no run", run_path.string());
    return as_json ? FormatJsonLine({{"state", "starting"}, {"alive", true}, {"job", *lock_holder}})
                   : std::format("state       starting: {}\n", *lock_holder);
  }
  const Config config = ReadConfig(run_directory.config_path(), {});
  const RunState state = ReadRunState(run_directory);
  const TrainingProgress& progress = state.progress;
  if (progress.stage >= config.stage_count())
    throw UserError("{} has fewer stages than the run has reached",
                    run_directory.config_path().string());
  const bool is_finished = IsRunFinished(config, progress) && state.saved_step == progress.step;
  const double step_seconds =
      std::reduce(state.recent_step_seconds.begin(), state.recent_step_seconds.end()) /
      state.recent_step_seconds.size();
  const std::chrono::duration<double> time_since_step =
      std::chrono::file_clock::now() - last_write_time(exists(run_directory.metrics_path())
                                                           ? run_directory.metrics_path()
                                                           : run_directory.config_path());
  const auto get_state_name = [&]() -> std::string {
    if (lock_holder) return FindStopFile(run_path) ? "stopping" : "running";
    if (!is_finished) return "not running";
    return HasGivenUp(config, progress) ? "gave up" : "finished";
  };
  Json seconds_left;
  if (is_finished) {
    seconds_left = 0;
  } else if (!state.recent_step_seconds.empty()) {
    seconds_left = EstimateRemainingSteps(config, progress) * step_seconds;
  }
  const Json status = {{"state", get_state_name()},
                       {"alive", lock_holder.has_value()},
                       {"job", lock_holder ? Json(*lock_holder) : Json()},
                       {"seconds_since_step", time_since_step.count()},
                       {"stage", progress.stage + 1},
                       {"stages", config.stage_count()},
                       {"segments", config.curriculum.segments[progress.stage]},
                       {"stage_step", progress.stage_step},
                       {"step", progress.step},
                       {"saved_step", state.saved_step},
                       {"loss", state.loss},
                       {"exact_match", progress.accuracy},
                       {"task_loss", progress.loss},
                       {"promotion", FormatPromotion(config, progress)},
                       {"seconds_left", seconds_left}};
  return as_json ? FormatJsonLine(status) : FormatStatusText(status, config, progress);
}

}  // namespace baton
