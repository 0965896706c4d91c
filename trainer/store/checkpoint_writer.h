// The checkpoint writer: saves checkpoints into a run directory, one at a time, while training
// continues. Rank 0 only.
//
// A save syncs metrics.jsonl, writes checkpoints/step-N.h5 atomically, copies it to best.h5 and
// checkpoints/stage-K.h5 if it qualifies, and prunes old step files. A run that is killed anywhere
// in this sequence can be resumed.
#pragma once

#include <functional>
#include <future>

#include "dist/comm/rank_activity.h"
#include "trainer/setup/curriculum.h"
#include "trainer/store/hdf5.h"
#include "trainer/store/run_directory.h"
#include "trainer/store/run_lock.h"

namespace baton {

// A failed asynchronous write becomes a UserError from the next Save(), RethrowWriteError() or
// WaitForWrite(). It leaves all earlier checkpoints in place.
class CheckpointWriter {
 public:
  CheckpointWriter(const RunDirectory& run_directory, const RunLock& run_lock, const Config& config,
                   RankActivity& activity)
      : run_directory_(run_directory), run_lock_(run_lock), config_(config), activity_(activity) {}

  // Waits for the previous write and saves the step of `progress`. `write_content` runs before this
  // returns: with `is_async` into a memory buffer that a thread then writes, and otherwise directly
  // into the file.
  void Save(const TrainingProgress& progress, const std::function<void(Hdf5Sink&)>& write_content,
            bool is_async);
  // Copies `checkpoint` to best.h5 if `progress` is at its best step, and to the stage's file if
  // the stage is finalized. Keeps the stage boundaries of a run that has a directory for them.
  void CopyToBestAndStage(const std::filesystem::path& checkpoint,
                          const TrainingProgress& progress) const;
  // Returns true if `progress` is at a StageBoundary::kPromotion that the run keeps.
  bool ShouldKeepPromotion(const TrainingProgress& progress) const;

  // Throws if the asynchronous write has failed. Does not block.
  void RethrowWriteError();
  // Blocks until the asynchronous write has ended, and throws if it failed.
  void WaitForWrite();

 private:
  void KeepBoundaries(const std::filesystem::path& checkpoint,
                      const TrainingProgress& progress) const;
  void WriteStepCheckpoint(const TrainingProgress& progress,
                           const std::function<void(Hdf5Sink&)>& write_content) const;

  const RunDirectory& run_directory_;
  const RunLock& run_lock_;
  const Config& config_;
  RankActivity& activity_;
  std::future<void> pending_write_;
};

}  // namespace baton
