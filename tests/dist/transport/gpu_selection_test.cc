#include "dist/transport/gpu_selection.h"

#include <cstdlib>
#include <format>
#include <string>
#include <vector>

#include "base/environment.h"
#include "tests/support/files.h"
#include "tests/support/mpi.h"

namespace baton {
namespace {

using test::GetTestWorld;

TEST(GpuSelection, AssignsADistinctGpuToEachRank) {
  const World& world = GetTestWorld();
  EXPECT_EQ(SelectGpuFromVisible(world, {"a", "b", "c", "d"}), world.rank());
  EXPECT_EQ(SelectGpuFromVisible(world, {std::to_string(world.rank())}), 0);
}

TEST(GpuSelection, RejectsARankWithoutAGpu) {
  const World& world = GetTestWorld();
  const int last_rank = world.size() - 1;
  const std::vector visible_uuids(world.rank() == last_rank ? 0 : 1, std::to_string(world.rank()));
  EXPECT_USER_ERROR(SelectGpuFromVisible(world, visible_uuids),
                    std::format("rank {} on {} sees no GPU", last_rank, world.hostname()));
}

TEST(GpuSelection, SharesAGpuOnlyWithBatonShareGpu) {
  const World& world = GetTestWorld();
  if (world.size() == 1) GTEST_SKIP() << "needs two ranks";
  unsetenv("BATON_SHARE_GPU");
  EXPECT_USER_ERROR(SelectGpuFromVisible(world, {"a"}), "would take the same GPU");
  setenv("BATON_SHARE_GPU", "1", /*replace=*/1);
  EXPECT_EQ(SelectGpuFromVisible(world, {"a"}), 0);
  EXPECT_EQ(GetEnvironmentVariable("NCCL_HOSTID"), std::format("baton-rank-{}", world.rank()));
}

}  // namespace
}  // namespace baton
