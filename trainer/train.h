// The training loop of `baton train`. It runs the whole curriculum, or resumes it from the newest
// checkpoint in the run directory.
#pragma once

#include <cstdint>
#include <filesystem>

#include "dist/world/world.h"
#include "trainer/config/config.h"
#include "trainer/store/run_lock.h"
#include "trainer/store/stop_listener.h"

namespace baton {

struct TrainRequest {
  std::filesystem::path output_directory;  // The run directory.
  std::filesystem::path branch_source;     // --from: a checkpoint or run directory, or empty.
  StopOptions stop_options;
  int64_t max_stage_count = 0;  // If positive, the run counts as finished after this many stages.
  // --weights-only: a branch takes neither the checkpoint's step nor its optimizer state.
  bool starts_own_curriculum = false;
};

// Collective. Locks the run directory on rank 0 and trains. Returns true if the run is finished,
// and false if a stop request interrupted it. The log files stay open, so that they receive the
// caller's error message.
bool RunTraining(const World& world, const Config& config, const TrainRequest& request);

// The same for a caller whose rank 0 already holds `run_lock`. Other ranks pass null.
bool RunTraining(const World& world, const Config& config, const TrainRequest& request,
                 const RunLock* run_lock);

}  // namespace baton
