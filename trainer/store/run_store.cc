#include "trainer/store/run_store.h"

#include <format>
#include <optional>
#include <utility>

#include "base/logging.h"
#include "dist/world/host_resources.h"
#include "trainer/store/backbone_file.h"
#include "trainer/store/checkpoint.h"
#include "trainer/store/run_scores.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

constexpr double kLockCheckPeriodSeconds = 1;

constexpr double kMaxBufferedModelBytes = 2 * 0x1p30;

bool HasFrozenBackbone(const Config& config) {
  return config.model.tuning.kind != TuningKind::kFull;
}

// Returns true if host memory should hold a copy of the trained weights and the optimizer state (at
// most two values per weight), which an asynchronous checkpoint write needs.
bool CanBufferCheckpoint(const ModelSetup& model_setup, const Runtime& runtime) {
  const double copy_bytes = 3 * CountParameters(model_setup.spec()).trainable *
                            (runtime.precision() == Precision::kFp64 ? 8 : 4);
  if (!HasFrozenBackbone(model_setup.config) && copy_bytes > kMaxBufferedModelBytes) return false;
  if (runtime.hardware().is_gpu) return copy_bytes < GetHostMemoryBytes() / 2.0;
  const double used_bytes = runtime.GetPeakMemoryBytes();
  const std::optional<double> limit_gib = model_setup.config.dist.memory_gib;
  return copy_bytes + used_bytes * runtime.world().local_size() < 0.8 * GetHostMemoryBytes() &&
         (limit_gib == kAuto || copy_bytes + used_bytes < *limit_gib * 0x1p30);
}

void StartRankLog(const World& world, const RunDirectory& directory) {
  OpenRankLog(directory.root(), world.rank());
  LOG(INFO) << "rank " << world.rank() << " of " << world.size() << " (global rank "
            << world.communicator().first_rank + world.rank() << ") on " << world.hostname();
}

}  // namespace

RunStore::RunStore(RunDirectory directory, const RunLock* run_lock, const ModelSetup& model_setup,
                   const Runtime& runtime, TrainStep& train_step, TrainingProgress& progress)
    : directory_(std::move(directory)),
      run_lock_(run_lock),
      model_setup_(model_setup),
      config_(model_setup.config),
      runtime_(runtime),
      world_(runtime.world()),
      train_step_(train_step),
      progress_(progress) {}

void RunStore::Open(StartCheckpoint& start) {
  bool is_best_lost = false;
  if (is_writer()) {
    OpenWriters(start);
    is_best_lost = start.is_resume && !RepairCheckpoints(start.checkpoint_path);
  }
  if (world_.AllReduceAny(is_best_lost)) progress_.MarkCurrentStepAsBest();
  // The all-reduce also tells the other ranks that rank 0 has accepted the directory.
  if (!is_writer()) StartRankLog(world_, directory_);
  world_.SetLogFile(directory_.log_path());
  if (HasFrozenBackbone(config_)) {
    world_.RunInterruptible([&] {
      if (is_writer()) StoreBackbone(start);
    });
  }
  start.file.reset();
  if (!start.checkpoint_path.empty() && !start.is_resume) SaveCheckpoint();
}

void RunStore::OpenWriters(const StartCheckpoint& start) {
  CHECK(run_lock_ != nullptr) << "rank 0 must hold the lock of " << directory_.root();
  run_lock_->VerifyHeld();
  if (start.is_resume) {
    directory_.PrepareResume(progress_.step);
  } else {
    directory_.PrepareNewRun(start.branch_source);
  }
  SetUserLogFile(directory_.log_path());
  StartRankLog(world_, directory_);
  metrics_logger_.emplace(directory_, config_, train_step_.data(), progress_);
  checkpoint_writer_.emplace(directory_, *run_lock_, config_, world_.activity());
  metrics_logger_->LogRunStart(start);
}

void RunStore::StoreBackbone(const StartCheckpoint& start) {
  const Checkpoint* checkpoint = start.file.get();
  // FindStartCheckpoint() has verified the file. A complete checkpoint has no digest.
  if (start.is_resume) backbone_digest_ = checkpoint->backbone_digest();
  if (!backbone_digest_.empty()) return;
  // The model's own frozen weights are rounded to the compute type.
  const WeightSource source =
      checkpoint != nullptr ? start.MakeWeightSource()
                            : OpenInitialWeights(config_, model_setup_.spec(), &world_.activity());
  backbone_digest_ =
      WriteBackboneFile(directory_.backbone_path(), model_setup_.spec(), source, world_.activity());
}

bool RunStore::RepairCheckpoints(const std::filesystem::path& checkpoint_path) {
  const std::filesystem::path step_path = directory_.GetStepPath(progress_.step);
  if (checkpoint_path != step_path) CopyAtomically(checkpoint_path, step_path);
  checkpoint_writer_->CopyToBestAndStage(checkpoint_path, progress_);
  if (progress_.best_step == 0 || progress_.best_step == progress_.step ||
      directory_.RepairBestCheckpoint(progress_.best_step))
    return true;
  LogWarning("the best weights, of step {}, are damaged or gone; the present ones take their place",
             progress_.best_step);
  CopyAtomically(checkpoint_path, directory_.best_path());
  return false;
}

void RunStore::LogStageStart() {
  if (is_writer()) metrics_logger_->LogStageStart();
}

void RunStore::LogTrainStep(const StepResult& result, double step_seconds) {
  if (!is_writer()) return;
  // Verify the run lock: another job can acquire it while this process is suspended.
  if (since_lock_check_.seconds() > kLockCheckPeriodSeconds) {
    run_lock_->VerifyHeld();
    since_lock_check_ = {};
  }
  checkpoint_writer_->RethrowWriteError();
  metrics_logger_->LogTrainStep(result, step_seconds);
}

void RunStore::LogValidation(const std::map<std::string, int64_t>& sample_counts,
                             const std::vector<TrackedScore>& tracked_scores) {
  if (!is_writer()) return;
  run_lock_->VerifyHeld();
  metrics_logger_->LogValidation(sample_counts, tracked_scores);
}

bool RunStore::ShouldSaveCheckpoint() const {
  if (!is_writer()) return false;
  if (IsStageFinished(config_, progress_) || progress_.best_step == progress_.step ||
      checkpoint_writer_->ShouldKeepPromotion(progress_))
    return true;
  const Interval& interval = config_.checkpoint.every;
  return interval.steps > 0 ? progress_.step % interval.steps == 0
                            : since_save_.seconds() >= interval.seconds;
}

void RunStore::SaveCheckpoint() {
  const Optimizer& optimizer = train_step_.optimizer();
  if (!is_writer()) return JoinCheckpointCollectives(optimizer, progress_.resolved_config);
  since_save_ = {};
  const auto write_content = [&](Hdf5Sink& sink) {
    WriteRunCheckpoint(sink, model_setup_, optimizer, progress_, backbone_digest_);
  };
  const bool is_async =
      !progress_.resolved_config.are_weights_sharded && CanBufferCheckpoint(model_setup_, runtime_);
  VLOG(1) << "saving step " << progress_.step << (is_async ? " asynchronously" : " synchronously");
  checkpoint_writer_->Save(progress_, write_content, is_async);
  blocked_seconds_ += since_save_.seconds();
}

void RunStore::LoadBestWeights() {
  if (is_writer()) checkpoint_writer_->WaitForWrite();
  world_.Barrier();
  const auto get_path = [&] { return directory_.best_path().string(); };
  LoadWeights(OpenCheckpointOnAllRanks(world_, get_path)->MakeSource(), train_step_.model(),
              [](const WeightSpec& weight) { return !weight.is_frozen; });
}

void RunStore::Finish(bool is_finished) {
  if (!is_writer()) return;
  checkpoint_writer_->WaitForWrite();
  if (blocked_seconds_ > 0) {
    Log("saving held up training for {:.2f} s, {:.2f}% of its {}", blocked_seconds_,
        100 * blocked_seconds_ / since_start_.seconds(), FormatDuration(since_start_.seconds()));
  }
  if (!is_finished) {
    Log("stopped after step {}, which is saved; the same command resumes", progress_.step);
  } else if (IsRunFinished(config_, progress_)) {
    LogOutcome();
    WriteRunScores(directory_, config_, progress_);
  }
}

void RunStore::LogOutcome() const {
  if (progress_.HasDiverged()) {
    Log("warning: training diverged: the loss rose from {:.3g} to {:.3g}; try a lower train.lr",
        progress_.first_loss, progress_.recent_loss);
  }
  if (progress_.stage + 1 == config_.stage_count() &&
      progress_.stage_step < config_.curriculum.steps[progress_.stage])
    Log("the last stage was passed before its steps ended; to train on, set "
        "curriculum.promote_at=never");
  Log("{} after {} steps; {}",
      HasGivenUp(config_, progress_) ? "gave up, below curriculum.give_up_below," : "finished",
      progress_.step,
      progress_.best_step == 0 ? "no validation had finite logits, so there are no best weights"
                               : std::format("the best weights are in {}, from step {}",
                                             directory_.best_path().string(), progress_.best_step));
}

}  // namespace baton
