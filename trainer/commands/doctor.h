// `baton doctor`: tests a cluster allocation in seconds: library versions, links between ranks, the
// file system, and a pipelined gradient.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dist/world/world.h"

namespace baton {

struct DoctorRequest {
  std::string version;  // Baton's version string.
  std::vector<std::string> overrides;
  std::filesystem::path directory = ".";  // The directory whose file system is tested.
  bool json = false;
};

// Collective. Rank 0 prints each result as it completes. Throws UserError at the end if a check
// failed.
void RunDoctorCommand(const World& world, const DoctorRequest& request);

}  // namespace baton
