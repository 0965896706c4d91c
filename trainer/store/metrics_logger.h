// Reports a run's progress to metrics.jsonl, TensorBoard, the log and the progress bar. Rank 0
// only.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "trainer/step/train_step.h"
#include "trainer/store/metrics_file.h"
#include "trainer/store/run_directory.h"
#include "trainer/store/start_checkpoint.h"
#include "trainer/store/tensorboard_writer.h"
#include "trainer/ui/progress_bar.h"

namespace baton {

// A validation score at one of curriculum.validate_lengths.
struct TrackedScore {
  std::string name;  // "TASK@LENGTH"
  int64_t sample_count = 0;
  std::optional<double> exact_match;
  std::optional<double> loss;  // In nats per token. NaN if a logit was not finite.
};

class MetricsLogger {
 public:
  // Opens the metrics files and writes config.yaml in `run_directory`, which must be prepared.
  // Keeps references to the other arguments; each method reads the current `progress`.
  MetricsLogger(const RunDirectory& run_directory, const Config& config, const TrainingData& data,
                const TrainingProgress& progress);

  // Logs the model, notes on the data, and the checkpoint and config changes of `start`.
  void LogRunStart(const StartCheckpoint& start) const;
  // Logs the stage's shape and layout, and which tasks are active in it.
  void LogStageStart();
  void LogTrainStep(const StepResult& result, double step_seconds);
  // `sample_counts` has the number of distinct validation samples of each task.
  void LogValidation(const std::map<std::string, int64_t>& sample_counts,
                     const std::vector<TrackedScore>& tracked_scores);

 private:
  // Sums over the steps since the progress bar was last drawn.
  struct RecentTotals {
    Stopwatch stopwatch;
    int64_t step_count = 0;
    int64_t token_count = 0;
    double loss_sum = 0;
  };

  void UpdateProgressBar(const StepResult& result);

  const Config& config_;
  const TrainingData& data_;
  const TrainingProgress& progress_;
  MetricsWriter metrics_writer_;
  TensorBoardWriter tensorboard_writer_;
  ProgressBar progress_bar_;
  RecentTotals recent_;

  Stopwatch since_stage_start_;
  int64_t stage_step_count_ = 0;
};

}  // namespace baton
