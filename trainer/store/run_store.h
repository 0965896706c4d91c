// All I/O of the training loop: it opens and repairs the run directory, verifies the run lock, logs
// metrics and writes checkpoints.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trainer/step/train_step.h"
#include "trainer/store/checkpoint_writer.h"
#include "trainer/store/metrics_logger.h"
#include "trainer/store/run_directory.h"
#include "trainer/store/run_lock.h"
#include "trainer/store/start_checkpoint.h"
#include "trainer/ui/stopwatch.h"

namespace baton {

// Every rank has a RunStore and makes the same calls. Only rank 0 writes, except that each rank
// has its own file in logs/. Methods throw DirectoryLockedError on rank 0 if the lock was lost.
class RunStore {
 public:
  // Writes nothing. `run_lock` is the lock of `directory` on rank 0 and null on other ranks. It and
  // the other references must outlive the store.
  RunStore(RunDirectory directory, const RunLock* run_lock, const ModelSetup& model_setup,
           const Runtime& runtime, TrainStep& train_step, TrainingProgress& progress);

  // Collective; call it first. Prepares the directory and opens the log files. For a resume, it
  // repairs the checkpoint copies, and makes the current step the best if the best weights are
  // lost. For a branch, it saves a checkpoint, so that the run does not depend on its source.
  // Writes the backbone file if the run needs one, which a stop request interrupts. Closes
  // `start.file`.
  void Open(StartCheckpoint& start);

  void LogStageStart();
  // Also rethrows the error of a failed asynchronous checkpoint write.
  void LogTrainStep(const StepResult& result, double step_seconds);
  // Logs the validation that `progress` has just recorded. `sample_counts` is keyed by task.
  void LogValidation(const std::map<std::string, int64_t>& sample_counts,
                     const std::vector<TrackedScore>& tracked_scores);

  // Returns true on rank 0 at the end of a stage, at a new best step, at a stage boundary that the
  // run keeps, and when checkpoint.every has elapsed. Returns false on other ranks, whose clocks
  // differ.
  bool ShouldSaveCheckpoint() const;
  // Collective. Saves the current step, asynchronously if a copy in host memory is small enough.
  void SaveCheckpoint();
  // Collective. Waits for the pending write, and loads best.h5 into the model.
  void LoadBestWeights();

  // Waits for the pending write and logs the run's outcome. `is_finished` is false after a stop
  // request.
  void Finish(bool is_finished);

 private:
  bool is_writer() const { return world_.rank() == 0; }

  void OpenWriters(const StartCheckpoint& start);
  // Sets `backbone_digest_`, and writes the backbone file unless `start` resumes with one.
  void StoreBackbone(const StartCheckpoint& start);
  // A kill can fall between a checkpoint and its copies, and files can be damaged later. Restores
  // the step, stage and best files from `checkpoint_path`, which the run resumes from, or from
  // another valid copy. Returns false if the best weights are lost and best.h5 was replaced.
  bool RepairCheckpoints(const std::filesystem::path& checkpoint_path);
  void LogOutcome() const;

  RunDirectory directory_;
  const RunLock* run_lock_;
  const ModelSetup& model_setup_;
  const Config& config_;
  const Runtime& runtime_;
  const World& world_;
  TrainStep& train_step_;
  TrainingProgress& progress_;

  // Set on rank 0 only, by Open().
  std::optional<MetricsLogger> metrics_logger_;
  std::optional<CheckpointWriter> checkpoint_writer_;
  std::string backbone_digest_;  // Empty if no weight is frozen.

  Stopwatch since_start_;
  Stopwatch since_save_;
  Stopwatch since_lock_check_;
  double blocked_seconds_ = 0;  // Total time that SaveCheckpoint() blocked training.
};

}  // namespace baton
