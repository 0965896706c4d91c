// Determines what a run starts from: its own newest valid checkpoint (a resume), another run's or
// an imported checkpoint (a branch), or initial weights.
#pragma once

#include <optional>

#include "trainer/config/describe.h"
#include "trainer/setup/curriculum.h"
#include "trainer/setup/model_setup.h"
#include "trainer/setup/weight_transfer.h"
#include "trainer/store/run_directory.h"

namespace baton {

class Checkpoint;

struct StartCheckpoint {
  ModelSetup model_setup;       // Holds the config that the run will use.
  std::string checkpoint_path;  // Empty for initial weights. Remains set after `file` is closed.
  TrainingProgress progress;
  std::vector<ConfigDifference> config_changes;  // Relative to the checkpoint's config.
  bool is_resume = false;                        // The checkpoint belongs to this run.
  bool has_optimizer_state = false;              // Its optimizer state should be loaded.
  std::string branch_source;                     // The value of --from, for a new branch.
  // Kept open until RunStore::Open(), its last reader, since a running job may replace the file.
  std::shared_ptr<const Checkpoint> file;
  // Set for a branch whose weights differ from the checkpoint's.
  std::optional<WeightTransfer> weight_transfer;

  // Returns the run's first weights, from `file`. The result must not outlive this object.
  WeightSource MakeWeightSource() const;
};

// Collective. Writes only to restore the backbone file of a run that it resumes, for which rank 0
// must hold the run lock. `branch_source` is a checkpoint, a run directory or empty. It is read
// only if `run_directory` has no checkpoint; otherwise it must be empty or the run's recorded
// source. With `starts_own_curriculum`, a branch takes only the checkpoint's weights.
StartCheckpoint FindStartCheckpoint(const World& world, const Config& config,
                                    const RunDirectory& run_directory,
                                    const std::filesystem::path& branch_source,
                                    bool starts_own_curriculum);

}  // namespace baton
