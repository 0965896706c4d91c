// The layout of a run directory. Any rank may query paths; only rank 0 may call methods that write.
//
//   config.yaml  metrics.jsonl  train.log  events.out.tfevents.*
//   backbone.h5              the frozen weights, with LoRA or an adapter
//   best.h5                  a copy of the best validated checkpoint
//   checkpoints/step-N.h5    the newest checkpoint.keep steps, and the best step
//   checkpoints/stage-K.h5   a copy of the last checkpoint of stage K
//   boundaries/              in a sweep, links to the checkpoints that other trials can start from
//   logs/rank-N.log          glog's output
//   eval/                    results of `baton eval`
//   .claim-ID  .from  .checkpointed    the RunLock, the branch source, a marker
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace baton {

struct NumberedFile {
  int64_t number = 0;  // The step of a checkpoint, or the number in the file's name.
  std::filesystem::path path;
};

// A point in a stage from which a run with other later stages can continue.
enum class StageBoundary {
  kEnd,
  kPromotion,  // The first validation of a last stage that would end it if a stage followed.
};

class RunDirectory {
 public:
  // The start of config.yaml, which distinguishes it from a user's file of that name.
  static constexpr const char* kConfigHeading = "# A Baton run";

  explicit RunDirectory(std::filesystem::path root) : root_(std::move(root)) {}

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path config_path() const { return root_ / "config.yaml"; }
  std::filesystem::path metrics_path() const { return root_ / "metrics.jsonl"; }
  std::filesystem::path log_path() const { return root_ / "train.log"; }
  std::filesystem::path best_path() const { return root_ / "best.h5"; }
  std::filesystem::path backbone_path() const;
  std::filesystem::path eval_directory() const { return root_ / "eval"; }
  std::filesystem::path checkpoint_directory() const { return root_ / "checkpoints"; }
  // The run keeps its stage boundaries only if this directory exists.
  std::filesystem::path boundary_directory() const { return root_ / "boundaries"; }
  std::filesystem::path GetStepPath(int64_t step) const;
  // Returns the path of a stage's last checkpoint. `stage_number` is 1-based.
  std::filesystem::path GetStagePath(int64_t stage_number) const;
  // Returns the path of the checkpoint at `boundary`, which is the stage's file for kEnd.
  std::filesystem::path GetBoundaryPath(StageBoundary boundary, int64_t stage_number) const;
  // Returns the path of the checkpoint that was the best at `boundary`, if that was an earlier one.
  std::filesystem::path GetBoundaryBestPath(StageBoundary boundary, int64_t stage_number) const;
  // Lists the files in boundary_directory() with their steps, or step 0 for a damaged one.
  std::vector<NumberedFile> ListBoundaryFiles() const;

  // Lists the step, stage and best checkpoints with their steps, newest first, without verifying
  // checksums. Appends an error for each stage or best file that cannot be opened to
  // `damage_report`.
  std::vector<NumberedFile> ListCheckpoints(std::string& damage_report) const;

  // Returns the newest checkpoint with valid checksums, and logs damaged newer ones. Returns
  // nullopt if the run never had a checkpoint, and throws a UserError if all are damaged or
  // missing. Writes nothing.
  std::optional<std::filesystem::path> FindNewestValidCheckpoint() const;

  // Returns true if the run has ever written a checkpoint.
  bool HasStarted() const;

  // Replaces the backbone file with a hard link to that of `other`, if the two are equal and that
  // one is intact. Returns true if the runs then share one file.
  bool TryHardLinkBackboneFile(const RunDirectory& other) const;

  // Prepares for a new run, and records `source` if it is a branch. Throws a UserError if the
  // directory holds a sweep, or files that the run would overwrite.
  void PrepareNewRun(const std::string& source = "") const;
  // Records `source` for IsBranchOf().
  void RecordBranchSource(const std::string& source) const;
  bool IsBranch() const { return exists(root_ / ".from"); }
  // Returns true if the run branched from `source` or an equivalent path.
  bool IsBranchOf(const std::filesystem::path& source) const;
  // Prepares to continue after `step`: removes temporary files, and later boundaries, and renames
  // later step checkpoints to *.damaged.
  void PrepareResume(int64_t step) const;
  // Restores best.h5 from another valid checkpoint of `step`, unless it is one itself. Returns
  // false if there is no valid checkpoint of `step`.
  bool RepairBestCheckpoint(int64_t step) const;
  // Creates the checkpoint marker, and removes the step files other than the newest `keep_count`
  // and that of `best_step`.
  void PruneCheckpoints(int64_t keep_count, int64_t best_step) const;

 private:
  // The marker distinguishes a run whose checkpoints were deleted from one that was killed before
  // its first.
  std::filesystem::path checkpoint_marker_path() const { return root_ / ".checkpointed"; }
  // Newest first.
  std::vector<NumberedFile> ListStepFiles() const;

  std::filesystem::path root_;
};

// Returns true if all checksums of `path` match, and otherwise appends the error to
// `damage_report`.
bool IsCheckpointValid(const std::filesystem::path& path, std::string& damage_report);

// Resolves a command's MODEL argument. A file is returned as it is; for a run directory, returns
// best.h5 or, before that exists, the newest valid checkpoint.
std::filesystem::path FindCheckpoint(const std::filesystem::path& model_path);

// Like RenameToBackup(), but throws a UserError that names the cause of a failure.
std::filesystem::path RenameToBackupOrThrow(const std::filesystem::path& file);

// Copies through a temporary file, so that `destination` is never partially written.
void CopyAtomically(const std::filesystem::path& source, const std::filesystem::path& destination);
// The same with a hard link where the file system has those, for a file that is never modified.
void LinkOrCopyAtomically(const std::filesystem::path& source,
                          const std::filesystem::path& destination);

}  // namespace baton
