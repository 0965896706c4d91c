// Verifies that all ranks of a job read the same inputs, since one path can name different files on
// different hosts.
#pragma once

#include <string>
#include <string_view>

#include "dist/world/world.h"
#include "trainer/config/config.h"

namespace baton {

// Collective. Names rank 0 and the first rank whose `content` differs from it, like "rank 0 on
// node1 and rank 3 on node2". Returns an empty string if all ranks agree.
std::string FindDifferingRank(const World& world, std::string_view content);

// Collective. If `content` differs between ranks, throws a UserError on all of them that names
// `subject` and the hosts.
void CheckRanksAgree(const World& world, std::string_view subject, std::string_view content);

// CheckRanksAgree() for `config` without its data paths, since the data is compared by content.
void CheckRanksAgreeOnConfig(const World& world, Config config);

}  // namespace baton
