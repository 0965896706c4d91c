#include "trainer/setup/rank_check.h"

#include <format>

#include "base/digest.h"
#include "base/error.h"
#include "trainer/config/describe.h"

namespace baton {

std::string FindDifferingRank(const World& world, std::string_view content) {
  if (world.size() == 1) return "";
  const std::string digest = Digest().Update(content).FinalizeHex();
  // Each entry is a rank's fixed-length digest followed by its host name.
  const std::vector<std::string> entries = world.AllGather(digest + world.hostname());
  const auto describe_rank = [&](size_t rank) {
    return std::format("rank {} on {}", world.communicator().first_rank + rank,
                       entries[rank].substr(digest.size()));
  };
  for (size_t rank = 1; rank < entries.size(); ++rank) {
    if (entries[rank].compare(0, digest.size(), entries[0], 0, digest.size()) != 0)
      return describe_rank(0) + " and " + describe_rank(rank);
  }
  return "";
}

void CheckRanksAgree(const World& world, std::string_view subject, std::string_view content) {
  const std::string differing_ranks = FindDifferingRank(world, content);
  if (differing_ranks.empty()) return;
  throw UserError("{} differs between {}; give every rank the same files and working directory",
                  subject, differing_ranks);
}

void CheckRanksAgreeOnConfig(const World& world, Config config) {
  DataOptions& data = config.data;
  for (std::string* path : {&data.stories, &data.noise, &data.cache_directory}) path->clear();
  data.text_paths = data.records_paths = {};  // The data's fingerprint covers their weights.
  CheckRanksAgree(world, "the config", ToYaml(config));
}

}  // namespace baton
