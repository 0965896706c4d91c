#include "trainer/store/start_checkpoint.h"

#include "trainer/config/defaults.h"
#include "trainer/config/inherited_keys.h"
#include "trainer/config/memory_fields.h"
#include "trainer/setup/branch_setup.h"
#include "trainer/setup/rank_check.h"
#include "trainer/store/backbone_file.h"
#include "trainer/store/checkpoint.h"
#include "trainer/store/resume.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

StartCheckpoint MakeResumeStart(const Checkpoint& checkpoint, Config config, bool is_branch) {
  const std::string& path = checkpoint.path();
  const std::optional<TrainingProgress> progress = checkpoint.ReadProgress();
  if (!progress)
    throw UserError("{} is a model, not a run's checkpoint; start from it with --from", path);
  StartCheckpoint start{.model_setup = checkpoint.ReadModelSetup(),
                        .checkpoint_path = path,
                        .progress = *progress,
                        .is_resume = true,
                        .has_optimizer_state = true};
  if (is_branch) InheritModelKeys(start.model_setup.config, config);
  KeepStoredDefaults(start.model_setup.config, Continuation::kResume, config);
  CheckDataPathsAreUsed(config, &start.model_setup.config);
  start.config_changes =
      CheckResumeChanges(std::exchange(start.model_setup.config, config), config, progress->stage);
  return start;
}

// Checks that apply to new runs and branches only, so that existing runs stay resumable.
void CheckNewRun(const Config& config) {
  CheckDataPathsAreUsed(config);
  // No error, so that one file can hold the keys of several kinds.
  for (const std::string& message : DescribeUnusedMemoryKeys(config, config.explicit_keys))
    Log("warning: {}, so {} memory ignores it", message, config.model.memory.kind);
  if (config.train.optimizer == OptimizerKind::kMuon &&
      config.model.tuning.kind != TuningKind::kFull) {
    throw UserError(
        "train.optimizer = muon updates only the backbone's matrices, and model.tuning.kind = {} "
        "freezes them; set train.optimizer=adamw",
        GetEnumName(config.model.tuning.kind));
  }
}

// Returns the start of a branch at step 0 of its own curriculum, with a new optimizer.
StartCheckpoint MakeBranchStart(const Checkpoint& checkpoint, const Config& config,
                                RankActivity& activity) {
  const ModelSetup stored = checkpoint.ReadModelSetup();
  StartCheckpoint start{MakeBranchSetup(stored, config, activity), checkpoint.path()};
  CheckNewRun(start.model_setup.config);
  if (checkpoint.file().Contains("progress")) RefuseLargerHoldOut(stored.config, config);
  start.config_changes = CompareConfigs(stored.config, start.model_setup.config);
  if (start.weight_transfer.emplace(stored, start.model_setup).is_identity())
    start.weight_transfer.reset();
  return start;
}

// Moves the branch `start` to the step of `checkpoint`, if it continues that run.
void ContinueCurriculum(const Checkpoint& checkpoint, StartCheckpoint& start) {
  const Config& config = start.model_setup.config;
  const Config stored = checkpoint.ReadConfig();
  const std::optional<TrainingProgress> progress = checkpoint.ReadProgress();
  if (!progress || start.weight_transfer || !ShouldContinueCurriculum(stored, config, *progress))
    return;
  start.progress = *progress;
  start.has_optimizer_state = stored.train.optimizer == config.train.optimizer;
  if (!CanKeepValidationScores(start.config_changes, progress->stage)) {
    start.progress.validated_step = 0;
    start.progress.accuracy = start.progress.loss = {};
  }
  start.progress.MarkCurrentStepAsBest();
}

}  // namespace

WeightSource StartCheckpoint::MakeWeightSource() const {
  return weight_transfer ? weight_transfer->MakeSource(file->MakeSource()) : file->MakeSource();
}

StartCheckpoint FindStartCheckpoint(const World& world, const Config& config,
                                    const RunDirectory& run_directory,
                                    const std::filesystem::path& branch_source,
                                    bool starts_own_curriculum) {
  CheckRanksAgreeOnConfig(world, config);
  std::optional<StartCheckpoint> start;
  std::shared_ptr<const Checkpoint> file = OpenCheckpointOnAllRanks(
      world, [&] { return run_directory.FindNewestValidCheckpoint().value_or("").string(); });
  if (file) {
    if (world.rank() == 0 && !branch_source.empty() && !run_directory.IsBranchOf(branch_source)) {
      throw UserError(
          "{} holds a run that didn't branch from {}; drop --from to resume it, or give another "
          "--out",
          run_directory.root().string(), branch_source.string());
    }
    world.RunInterruptible([&] {
      if (world.rank() == 0)
        RepairBackboneFile(run_directory.backbone_path(), *file, world.activity());
    });
    start = MakeResumeStart(*file, config, run_directory.IsBranch());
  } else if (!branch_source.empty()) {
    file = OpenCheckpointOnAllRanks(world, [&] { return FindCheckpoint(branch_source).string(); });
    world.RunInterruptible([&] { start = MakeBranchStart(*file, config, world.activity()); });
    if (!starts_own_curriculum) ContinueCurriculum(*file, *start);
    start->branch_source = branch_source.lexically_normal();
  } else {
    CheckNewRun(config);
    world.RunInterruptible(
        [&] { start = StartCheckpoint{MakeModelSetup(config, &world.activity())}; });
  }
  start->file = file;
  const bool learns_tokenizer =
      !file && config.model.pretrained.empty() && config.data.tokenizer == "auto";
  CheckRanksAgree(world,
                  learns_tokenizer ? "the training data, from which the tokenizer is learned,"
                                   : "the tokenizer",
                  start->model_setup.tokenizer.json());
  CheckRanksAgree(world, "the backbone's description",
                  SerializeArchitecture(start->model_setup.backbone));
  return *std::move(start);
}

}  // namespace baton
