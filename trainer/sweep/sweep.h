// `baton sweep`: groups of ranks train and evaluate a sweep's trials until none remains.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dist/world/world.h"
#include "trainer/store/stop_listener.h"
#include "trainer/sweep/branch_source.h"

namespace baton {

struct SweepRequest {
  std::filesystem::path file;
  std::vector<std::string> overrides;
  std::filesystem::path output_directory;
  StopOptions stop;
  bool json = false;
  BranchRequest branch;
};

// Collective. Rank 0 prints the result table and writes table.csv. Returns false after a stop
// request. If trials failed, throws UserError after all other trials have finished.
bool RunSweep(const World& world, const SweepRequest& request);

// Returns one line per run that RunSweep() would train, with what it starts from.
std::string ListTrials(const SweepRequest& request);

}  // namespace baton
