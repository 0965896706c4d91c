#include "dist/transport/gpu_selection.h"

#include <cstdlib>
#include <format>
#include <map>

#include "base/environment.h"
#include "base/error.h"
#include "base/logging.h"

namespace baton {

int SelectGpuFromVisible(const World& world, const std::vector<std::string>& visible_uuids) {
  const int visible_count = static_cast<int>(visible_uuids.size());
  const int device_index = visible_count == 0 ? 0 : world.local_rank() % visible_count;
  const std::vector<std::string> selected_uuids =
      world.AllGather(visible_count == 0 ? "" : visible_uuids[device_index]);
  const std::vector<std::string> hostnames = world.AllGather(world.hostname());
  const bool can_share_gpu = GetEnvironmentVariable("BATON_SHARE_GPU") == "1";
  std::map<std::string, int> rank_by_uuid;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (selected_uuids[rank].empty()) {
      throw UserError("rank {} on {} sees no GPU. Give it one, or set device=cpu.", rank,
                      hostnames[rank]);
    }
    const auto [first_user, is_new] = rank_by_uuid.emplace(selected_uuids[rank], rank);
    if (!is_new && !can_share_gpu) {
      throw UserError(
          "ranks {} and {} on {} would take the same GPU. Start one rank for each GPU, or set "
          "device=cpu.",
          first_user->second, rank, hostnames[rank]);
    }
  }
  if (std::ssize(rank_by_uuid) < world.size()) {
    // NCCL rejects two ranks on one GPU unless they have different host IDs.
    setenv("NCCL_HOSTID", std::format("baton-rank-{}", world.rank()).c_str(), /*replace=*/1);
    if (world.local_size() == world.size()) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  }
  VLOG(1) << "local rank " << world.local_rank() << " on " << world.hostname() << " selected GPU "
          << device_index << " of " << visible_count;
  return device_index;
}

}  // namespace baton
