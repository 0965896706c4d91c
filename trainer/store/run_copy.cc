#include "trainer/store/run_copy.h"

#include <algorithm>
#include <format>

#include "base/paths.h"
#include "trainer/store/checkpoint_file.h"
#include "trainer/store/metrics_file.h"
#include "trainer/store/resume.h"
#include "trainer/store/tensorboard_writer.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Returns true if the layouts that were planned for `stored` also hold for what a run of `config`
// has left after `progress`.
bool CanKeepPlan(const Config& stored, Config config, const TrainingProgress& progress) {
  if (IsRunFinished(config, progress)) return true;
  config.model.segment = stored.model.segment;  // It may be auto.
  std::vector<ConfigDifference> changes = CompareConfigs(stored, config);
  if (progress.stage + 1 < config.stage_count()) return changes.empty();
  std::erase_if(
      changes, [&](const ConfigDifference& change) { return change.first_stage > progress.stage; });
  return CanKeepResolvedConfig(changes);
}

// Writes the step and stage checkpoints as of `checkpoint` into `staging`.
void CopyCheckpoints(const RunDirectory& source, const CheckpointFile& checkpoint,
                     const fs::path& best_path, const Config& config, const RunDirectory& staging) {
  const TrainingProgress progress = checkpoint.ReadProgress().value();
  const bool keeps_plan = CanKeepPlan(checkpoint.ReadConfig(), config, progress);
  const auto copy_checkpoint = [&](const CheckpointFile& file, const fs::path& path) {
    const int64_t stage = file.ReadProgress().value().stage;
    // A resume accepts other curriculum.steps, and rewrites config.yaml but not the checkpoints.
    if (file.ReadConfig().curriculum.steps[stage] != config.curriculum.steps[stage])
      throw UserError("{} was trained with other curriculum.steps", file.path());
    file.CopyWithConfig(config, keeps_plan, path);
  };
  staging.PrepareResume(0);
  copy_checkpoint(checkpoint, staging.GetStepPath(progress.step));
  if (!best_path.empty() && progress.best_step != progress.step) {
    const CheckpointFile best(best_path);
    if (best.ReadProgress().value().step != progress.best_step)
      throw UserError("{} has been replaced", best.path());
    copy_checkpoint(best, staging.GetStepPath(progress.best_step));
  }
  if (IsStageFinalized(config, progress))
    CopyAtomically(staging.GetStepPath(progress.step), staging.GetStagePath(progress.stage + 1));
  for (int64_t number = 1; number <= progress.stage; ++number) {
    if (fs::exists(source.GetStagePath(number)))
      copy_checkpoint(CheckpointFile(source.GetStagePath(number)), staging.GetStagePath(number));
  }
}

}  // namespace

void CopyRun(const RunDirectory& source, const fs::path& checkpoint_path, const fs::path& best_path,
             const Config& config, const RunDirectory& destination) {
  const CheckpointFile checkpoint(checkpoint_path);
  const TrainingProgress progress = checkpoint.ReadProgress().value();
  const RunDirectory staging(destination.root() / "copy.tmp");
  fs::remove_all(staging.root());
  try {
    CopyCheckpoints(source, checkpoint, best_path, config, staging);
  } catch (const std::exception&) {
    fs::remove_all(staging.root());
    throw;
  }
  const Config copied_config = CheckpointFile(staging.GetStepPath(progress.step)).ReadConfig();
  WriteFileAtomically(destination.config_path(),
                      std::format("{}\n{}", RunDirectory::kConfigHeading, ToYaml(copied_config)));
  CopyAtomically(source.metrics_path(), destination.metrics_path());
  const MetricsWriter truncation(destination.metrics_path(), progress.step, progress.step);
  CopyTensorBoardEvents(source.root(), destination.root(), progress.step);
  if (fs::exists(source.backbone_path()))
    LinkOrCopyAtomically(source.backbone_path(), destination.backbone_path());
  // The checkpoints appear in one atomic rename, which replaces only an empty directory.
  destination.PrepareResume(0);
  fs::rename(staging.checkpoint_directory(), destination.checkpoint_directory());
  fs::remove(staging.root());
  if (!best_path.empty())
    CopyAtomically(destination.GetStepPath(progress.best_step), destination.best_path());
  CreateDirectories(destination.boundary_directory());
  // These keep the config of `source`, since they are only ever read by this function.
  for (const auto& [step, path] : source.ListBoundaryFiles()) {
    if (step <= progress.step)
      LinkOrCopyAtomically(path, destination.boundary_directory() / path.filename());
  }
}

}  // namespace baton
