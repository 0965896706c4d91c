// Expands a sweep into trials, and finds the leading curriculum stages that they have in common.
//
// A stage's signature covers every config value that affects training up to the end of that stage.
// Trials with equal signatures would compute identical stages, so those are trained once, in a run
// under shared/, and each child starts from a copy of it. With three stages and three trials:
//
//   trial   train.lr by stage     stage 1            stage 2            stage 3
//     A     [3e-3, 3e-3, 3e-3]    shared/1-stages-* -+- shared/2-stages-* -+- trials/A
//     B     [3e-3, 3e-3, 1e-3]                       |                     +- trials/B
//     C     [3e-3, 1e-3, 1e-3]                       +- trials/C ---------------------
//
// This trains 6 stages instead of 9. A shared run ends wherever the set of trials that share it
// shrinks. TrialSet::trials is then:
//
//   index                 0           1           2    3    4
//   directory             1-stages    2-stages    A    B    C
//   shared_stage_count    1           2           0    0    0
//   parent_index          -1          0           1    1    0
//
// A parent is always a shared run. If its children differ in the promotion threshold of its last
// stage, as [1, 2] and [1, 2, 4] do under `promote_at: auto`, it has the lowest threshold, and the
// children with a higher one train the remaining steps of that stage themselves.
#pragma once

#include "trainer/config/config.h"
#include "trainer/sweep/spec.h"
#include "trainer/sweep/stage_signature.h"
#include "trainer/sweep/sweep_version.h"

namespace baton {

// A trial, or a run of shared stages.
struct Trial {
  // Relative to the sweep directory. It depends only on the trial's labels and config, so adding
  // other trials does not change it.
  std::string directory;
  std::vector<std::string> labels;  // One per axis.
  Config config;
  // If positive, this is a shared run, which trains only that many stages and is not evaluated.
  int64_t shared_stage_count = 0;
  int parent_index = -1;  // The shared run in TrialSet::trials to start from; -1 for none.
  std::vector<StageSignature> stage_signatures;
};

struct TrialSet {
  SweepSpec spec;
  std::string file_name;  // Of the sweep's config file.
  SweepVersion version = SweepVersion::kCurrent;
  std::vector<Trial> trials;  // Ordered by seed first. A parent precedes its children.
  // Runs in the sweep directory that an edit has removed from the sweep. Their stages can be
  // copied.
  std::vector<Trial> former_runs;
  std::optional<BranchSource> source;  // What all trials start from, with --from.

  std::filesystem::path branch_source() const { return source ? source->checkpoint_path : ""; }
};

// Builds the trials of the sweep config `path`. `overrides` apply to all trials, and must not set a
// varied key. If `sweep_directory` already has a trial's run under other labels, the trial keeps
// that directory.
TrialSet BuildTrialSet(const std::filesystem::path& path, const std::vector<std::string>& overrides,
                       const std::filesystem::path& sweep_directory,
                       const BranchRequest& branch = {});

}  // namespace baton
