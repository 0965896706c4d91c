// The part of SelectGpu() that needs no CUDA.
#pragma once

#include <string>
#include <vector>

#include "dist/world/world.h"

namespace baton {

// Returns this rank's index into `visible_uuids`, the UUIDs of the GPUs that it sees. Collective:
// if a rank has no GPU of its own, all ranks throw a UserError. Ranks compare UUIDs instead of
// indices, since Slurm may show each rank its own GPU as device 0.
int SelectGpuFromVisible(const World& world, const std::vector<std::string>& visible_uuids);

}  // namespace baton
