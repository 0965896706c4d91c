// A job in which some ranks fail: failing_job RANKS SCENARIO EXIT_CODE.
//
// RANKS lists the failing ranks as digits. Depending on SCENARIO, the other ranks wait in a barrier
// ("barrier"), exchange large messages with the failing ranks ("exchange"), never call MPI again
// ("busy"), fail a little later themselves ("late"), or return ("done"). With "stuck", the failing
// ranks hang instead, and with "slow" they read a file for a long time.
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/logging.h"
#include "dist/transport/transport.h"
#include "dist/world/world.h"

namespace baton {
namespace {

void PostTransfersToAllPeers(const World& world, Transport& transport) {
  constexpr int kBytes = 1 << 22;  // Large enough that free() unmaps the buffer.
  for (int peer = 0; peer < world.size(); ++peer) {
    if (peer == world.rank()) continue;
    const auto buffer = std::make_shared<std::vector<char>>(2 * kBytes);
    transport.PostSend(buffer->data(), kBytes, peer, buffer);
    transport.PostReceive(buffer->data() + kBytes, kBytes, peer, buffer);
  }
}

void RunScenario(const World& world, const std::string& failing_ranks,
                 const std::string& scenario) {
  const std::unique_ptr<Transport> transport = MakeMpiTransport(world);
  const bool should_fail = failing_ranks.contains(std::to_string(world.rank()));
  if (scenario == "slow") {
    world.activity().timeout_seconds = 1;
    for (int i = 0; should_fail && i < 15; ++i) {
      std::ifstream("/dev/zero").get();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    return world.Barrier();
  }
  if (scenario == "stuck") {
    world.activity().timeout_seconds = 1;
    world.activity().step = 7;
    if (should_fail) std::this_thread::sleep_for(std::chrono::hours(1));
    PostTransfersToAllPeers(world, *transport);
  }
  if (!should_fail && (scenario == "late" || scenario == "exchange")) {
    std::this_thread::sleep_for(std::chrono::milliseconds(90) * (world.size() - world.rank()));
  }
  if (scenario == "exchange") PostTransfersToAllPeers(world, *transport);
  if (should_fail || scenario == "late") throw UserError("injected error on rank {}", world.rank());
  if (scenario == "busy") std::this_thread::sleep_for(std::chrono::hours(1));
  transport->WaitAll();
  if (scenario == "exchange") PostTransfersToAllPeers(world, *transport);
  transport->WaitAll();
  if (scenario == "barrier") world.Barrier();
}

}  // namespace
}  // namespace baton

int main(int /*argc*/, char** argv) {
  baton::InitializeLogging();
  const baton::World world;
  try {
    baton::RunScenario(world, argv[1], argv[2]);
  } catch (const std::exception& error) {
    world.AbortJob(error.what(), static_cast<int>(std::strtol(argv[3], nullptr, 10)));
  }
}
