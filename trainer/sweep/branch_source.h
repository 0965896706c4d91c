// The checkpoint from which `baton sweep --from` starts every trial. The sweep keeps a copy in
// source/, so that all trials get the same weights whatever happens to the original.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "trainer/setup/curriculum.h"

namespace baton {

struct BranchRequest {
  std::filesystem::path path;          // --from, or empty.
  bool starts_own_curriculum = false;  // --weights-only.
};

struct BranchSource {
  std::filesystem::path checkpoint_path;  // The sweep's copy, once that exists.
  std::string weights_digest;
  Config config;
  std::optional<TrainingProgress> progress;  // Empty for an imported model.
  bool starts_own_curriculum = false;

  // Returns true if a trial of `trial_config` continues at the step of `progress`.
  bool IsContinuedBy(const Config& trial_config) const;
};

// Returns the source of the sweep in `sweep_directory`, which need not exist. For a sweep that has
// started, `request` may be empty, or name the path that was first given or any checkpoint with the
// same weights; otherwise this throws a UserError. Writes nothing.
std::optional<BranchSource> FindBranchSource(const BranchRequest& request,
                                             const std::filesystem::path& sweep_directory);

// Copies the checkpoint at `requested_path` and its backbone file into the sweep directory, unless
// that has a copy. Concurrent jobs end up with one copy.
void PinBranchSource(const std::filesystem::path& requested_path,
                     const std::filesystem::path& sweep_directory);

}  // namespace baton
