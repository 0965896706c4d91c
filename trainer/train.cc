#include "trainer/train.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <optional>
#include <string>
#include <vector>

#include "base/logging.h"
#include "trainer/eval/length_tracker.h"
#include "trainer/eval/validation.h"
#include "trainer/step/train_step.h"
#include "trainer/store/checkpoint.h"
#include "trainer/store/resume.h"
#include "trainer/store/run_store.h"
#include "trainer/store/start_checkpoint.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

constexpr int64_t kMaxConsecutiveSkips = 10;

// The state of a run on one rank. All ranks make the same calls.
class Trainer {
 public:
  // Initializes or restores the weights and the optimizer, and then opens the run directory.
  Trainer(StartCheckpoint& start, const Runtime& runtime, const TrainRequest& request,
          const RunLock* run_lock);

  // The training loop. Returns true if the run is finished, and false after a stop request.
  bool Run() {
    if (!IsStageFinished(config_, progress_)) store_.LogStageStart();
    bool should_continue = true;
    // A resumed run first completes a validation that a stop request interrupted.
    if (ShouldValidate(config_, progress_)) should_continue = ValidateAndSave();

    while (should_continue && !IsFinished()) {
      if (IsStageFinished(config_, progress_)) StartNextStage();

      // Forward, backward, gradient all-reduce and optimizer step.
      const Stopwatch stopwatch;
      const StepResult result = train_step_.Run(progress_);
      progress_.RecordTrainingLoss(result.loss);
      store_.LogTrainStep(result, stopwatch.seconds());

      if (result.is_skipped) {
        // Save nothing: pruning would replace good checkpoints with weights that overflow.
        ThrowIfTooManySkips(result);
      } else {
        should_continue = ValidateAndSave();
      }
    }
    store_.Finish(IsFinished());
    return IsFinished();
  }

 private:
  bool IsFinished() const {
    return IsRunFinished(config_, progress_) ||
           (max_stage_count_ > 0 && progress_.stage + 1 >= max_stage_count_ &&
            IsStageFinalized(config_, progress_));
  }

  void StartNextStage() {
    if (config_.curriculum.from_best && progress_.best_step > 0) store_.LoadBestWeights();
    if (config_.train.restart_optimizer) {
      train_step_.optimizer().ResetState();
      progress_.ResetUpdateCounts();
    }
    progress_.AdvanceStage();
    store_.LogStageStart();
  }

  // Runs validation and writes a checkpoint when their intervals have elapsed. Returns false after
  // saving for a stop request.
  bool ValidateAndSave() {
    if (ShouldValidate(config_, progress_)) Validate();
    // The ranks must agree on both decisions: only rank 0 times checkpoints, and a stop request
    // reaches the ranks at different times. One all-reduce carries both flags.
    const std::vector<double> request_counts =
        world_.AllReduceSum({store_.ShouldSaveCheckpoint() ? 1.0 : 0.0,
                             world_.activity().is_stop_requested() ? 1.0 : 0.0});
    const bool should_save = request_counts.front() > 0;
    const bool should_stop = request_counts.back() > 0;
    if (should_save || should_stop) store_.SaveCheckpoint();
    return !should_stop;
  }

  void Validate() try {
    const DistributedEvaluator evaluator{
        .evaluator = evaluator_,
        .sharded_inference =
            sharded_inference_.weights.is_sharded() ? &sharded_inference_ : nullptr};
    const ValidationResult result =
        RunValidation(evaluator, train_step_.data(), config_, progress_.stage);
    // Before anything is recorded, so that a stop request leaves the whole validation to the
    // resume.
    const std::vector<TrackedScore> tracked_scores =
        length_tracker_->Evaluate(evaluator, train_step_.data(), progress_.stage);
    evaluator_.ClearCudaGraphs();  // The planner gives their memory to training.
    progress_.has_few_samples = result.has_few_samples;
    progress_.RecordValidation(result.accuracy, result.loss, result.is_finite);
    store_.LogValidation(result.sample_counts, tracked_scores);
  } catch (const StopRequestedError&) {
    Log("the validation of step {} is left to the resume", progress_.step);
  }

  // Loads the weights and, if it is to be used, the optimizer state of `start`.
  void RestoreCheckpoint(const StartCheckpoint& start);
  // Throws a UserError that suggests a remedy after kMaxConsecutiveSkips non-finite gradients.
  void ThrowIfTooManySkips(const StepResult& result) const;

  const Config& config_;
  const World& world_;
  int64_t max_stage_count_;
  TrainingProgress progress_;
  TrainStep train_step_;
  Evaluator evaluator_;
  ShardedInference sharded_inference_;
  std::optional<LengthTracker> length_tracker_;  // Set once the trained documents are known.
  RunStore store_;                               // Last, since it refers to the members above.
};

Trainer::Trainer(StartCheckpoint& start, const Runtime& runtime, const TrainRequest& request,
                 const RunLock* run_lock)
    : config_(start.model_setup.config),
      world_(runtime.world()),
      max_stage_count_(request.max_stage_count),
      progress_(start.progress),
      train_step_(start.model_setup, runtime, progress_.resolved_config),
      evaluator_(train_step_.model(), start.model_setup, runtime, train_step_.resident_bytes()),
      sharded_inference_{train_step_.model().weights(), runtime.transport(), world_},
      store_(RunDirectory(request.output_directory), run_lock, start.model_setup, runtime,
             train_step_, progress_) {
  if (start.file == nullptr) {
    train_step_.InitializeWeights();
  } else if (start.weight_transfer) {
    train_step_.InitializeWeights(start.MakeWeightSource());
  } else {
    RestoreCheckpoint(start);
  }
  start.model_setup.trained_documents.Insert(train_step_.data().documents().hashes());
  start.model_setup.RecordTrainingFormat(train_step_.data().has_chats());
  length_tracker_.emplace(start.model_setup, world_);
  progress_.data_fingerprint = train_step_.data().fingerprint();
  // Also a barrier: nothing is written until every rank has accepted its inputs.
  if (world_.AllReduceAny(world_.activity().is_stop_requested())) throw StopRequestedError();
  store_.Open(start);
  VLOG(1) << "training from step " << progress_.step << " on " << runtime.device() << " with "
          << ToJson(progress_.resolved_config);
}

void Trainer::RestoreCheckpoint(const StartCheckpoint& start) {
  if (start.is_resume && train_step_.data().fingerprint() != progress_.data_fingerprint) {
    throw UserError(
        "the training data of {} differs from what {} was trained on.\n"
        "Restore it, or start a new run with another --out.",
        FormatTasks(config_.data.tasks), start.checkpoint_path);
  }
  start.file->ReadWeights(train_step_.model());
  if (start.has_optimizer_state) {
    start.file->ReadOptimizer(train_step_.optimizer());
  } else {
    progress_.ResetUpdateCounts();
  }
  CheckRanksAgreeOnWeights(world_, train_step_.model());
}

void Trainer::ThrowIfTooManySkips(const StepResult& result) const {
  if (progress_.consecutive_skip_count < kMaxConsecutiveSkips) return;
  const int64_t segment_count = config_.curriculum.segments[progress_.stage];
  const int64_t bptt_depth = std::min(segment_count, config_.train.bptt.value_or(segment_count));
  const bool has_updated =
      std::max(result.learning_rate, result.memory_learning_rate.value_or(0)) > 0 &&
      progress_.step > progress_.consecutive_skip_count;
  const char* learning_rate_keys = config_.train.memory_lr[progress_.stage] == kAuto
                                       ? "train.lr"
                                       : "train.lr or train.memory_lr";
  std::string remedy;
  if (bptt_depth > 1 && std::isfinite(result.loss)) {
    // The forward pass was finite, so the overflow is in backpropagation through the segments.
    remedy = std::format(
        "it overflows on its way back through {} segments, so set train.bptt to fewer{}",
        bptt_depth, has_updated ? std::format(" or try a lower {}", learning_rate_keys) : "");
  } else if (has_updated) {
    remedy = std::format("try a lower {}", learning_rate_keys);
  } else {
    remedy = "the starting weights overflow, so try precision=fp32 or fewer segments";
  }
  throw UserError("{} steps in a row had no finite gradient; {}, with another --out",
                  kMaxConsecutiveSkips, remedy);
}

// Collective. Resolves the config's auto values into `start.progress.resolved_config`. On the same
// ranks and threads the stored values are kept, so that a resume is bit-exact.
void ResolveAutoValues(StartCheckpoint& start, Runtime& runtime) {
  ResolvedConfig& resolved_config = start.progress.resolved_config;
  if (resolved_config.hardware == runtime.hardware_description() &&
      CanKeepResolvedConfig(start.config_changes)) {
    runtime.set_precision(resolved_config.precision);
  } else {
    resolved_config = {};
  }
  resolved_config = ResolveConfig(start.model_setup, runtime, resolved_config);
}

}  // namespace

bool RunTraining(const World& world, const Config& config, const TrainRequest& request) {
  std::optional<RunLock> run_lock;
  if (world.rank() == 0) run_lock.emplace(request.output_directory);
  return RunTraining(world, config, request, run_lock ? &*run_lock : nullptr);
}

bool RunTraining(const World& world, const Config& config, const TrainRequest& request,
                 const RunLock* run_lock) {
  const StopListener listener(world, request.stop_options, request.output_directory);
  Runtime runtime(world, config);
  try {
    StartCheckpoint start =
        FindStartCheckpoint(world, config, RunDirectory(request.output_directory),
                            request.branch_source, request.starts_own_curriculum);
    ResolveAutoValues(start, runtime);
    return Trainer(start, runtime, request, run_lock).Run();
  } catch (const DirectoryLockedError&) {
    // The log files belong to the job that took over the lock.
    world.SetLogFile("");
    CloseRankLog();
    throw;
  } catch (const StopRequestedError&) {
    Log("stopped before any step; the same command resumes");
    return false;
  }
}

}  // namespace baton
