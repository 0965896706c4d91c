// `baton plan`: the layouts that a run would get on a given number of ranks, with their predicted
// memory and time.
#pragma once

#include "dist/world/world.h"
#include "trainer/config/config.h"

namespace baton {

struct PlanRequest {
  int world_size = 1;
  bool print_json = false;
};

// Prints a line for each stage on standard output. Must run as one rank. Calibrates on that
// rank's device unless dist.profile names a profile.
void RunPlanCommand(const World& world, const Config& config, const PlanRequest& request);

}  // namespace baton
