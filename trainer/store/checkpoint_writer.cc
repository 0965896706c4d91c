#include "trainer/store/checkpoint_writer.h"

namespace baton {

void CheckpointWriter::Save(const TrainingProgress& progress,
                            const std::function<void(Hdf5Sink&)>& write_content, bool is_async) {
  WaitForWrite();
  if (!is_async) return WriteStepCheckpoint(progress, write_content);
  Hdf5Buffer buffer;
  write_content(buffer);
  pending_write_ =
      std::async(std::launch::async, [this, progress, buffer = std::move(buffer)]() mutable {
        WriteStepCheckpoint(progress, [&](Hdf5Sink& file) { buffer.FlushTo(file); });
      });
}

void CheckpointWriter::WriteStepCheckpoint(
    const TrainingProgress& progress, const std::function<void(Hdf5Sink&)>& write_content) const
    try {
  // The metrics up to this step must be durable before the checkpoint is.
  SyncToDisk(run_directory_.metrics_path());
  const std::filesystem::path path = run_directory_.GetStepPath(progress.step);
  Hdf5Writer file(path, [&] { activity_.RecordProgress(); });
  write_content(file);
  run_lock_.VerifyHeld();
  file.Commit();
  CopyToBestAndStage(path, progress);
  run_lock_.VerifyHeld();
  run_directory_.PruneCheckpoints(config_.checkpoint.keep, progress.best_step);
} catch (const DirectoryLockedError&) {
  throw;
} catch (const UserError& error) {
  throw UserError(
      "{}\nEvery earlier checkpoint is kept, and the same command resumes from the newest.",
      error.what());
}

void CheckpointWriter::CopyToBestAndStage(const std::filesystem::path& checkpoint,
                                          const TrainingProgress& progress) const {
  // Copy instead of linking, so that damage to one file does not affect the others.
  const auto copy_to = [&](const std::filesystem::path& path) {
    activity_.RecordProgress();
    run_lock_.VerifyHeld();
    if (path != checkpoint) CopyAtomically(checkpoint, path);
  };
  if (progress.step > 0 && progress.best_step == progress.step) copy_to(run_directory_.best_path());
  if (std::filesystem::exists(run_directory_.boundary_directory()))
    KeepBoundaries(checkpoint, progress);
  if (IsStageFinalized(config_, progress)) copy_to(run_directory_.GetStagePath(progress.stage + 1));
}

void CheckpointWriter::KeepBoundaries(const std::filesystem::path& checkpoint,
                                      const TrainingProgress& progress) const {
  const int64_t stage_number = progress.stage + 1;
  const auto keep_best = [&](StageBoundary boundary) {
    const std::filesystem::path best_path = run_directory_.GetStepPath(progress.best_step);
    if (progress.best_step != progress.step && std::filesystem::exists(best_path))
      LinkOrCopyAtomically(best_path, run_directory_.GetBoundaryBestPath(boundary, stage_number));
  };
  if (IsStageFinalized(config_, progress)) keep_best(StageBoundary::kEnd);
  if (!ShouldKeepPromotion(progress)) return;
  keep_best(StageBoundary::kPromotion);
  LinkOrCopyAtomically(checkpoint,
                       run_directory_.GetBoundaryPath(StageBoundary::kPromotion, stage_number));
}

bool CheckpointWriter::ShouldKeepPromotion(const TrainingProgress& progress) const {
  return IsPromotionWithheld(config_, progress) &&
         std::filesystem::exists(run_directory_.boundary_directory()) &&
         !std::filesystem::exists(
             run_directory_.GetBoundaryPath(StageBoundary::kPromotion, progress.stage + 1));
}

void CheckpointWriter::RethrowWriteError() {
  if (pending_write_.valid() &&
      pending_write_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    WaitForWrite();
}

void CheckpointWriter::WaitForWrite() {
  if (pending_write_.valid()) pending_write_.get();
}

}  // namespace baton
