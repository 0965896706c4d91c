#include "dist/world/host_resources.h"

#include <cmath>

#include "tests/support/files.h"

namespace baton {
namespace {

TEST(ThreadCount, DividesCoresAmongTheRanksThatShareThem) {
  EXPECT_EQ(ChooseThreadCount("", {"11111111"}, 0, INFINITY), 8);
  EXPECT_EQ(ChooseThreadCount("", {"1", "01"}, 1, INFINITY), 1);
  EXPECT_EQ(ChooseThreadCount("", {"1111", "1111", "00001111"}, 0, INFINITY), 2);
  EXPECT_EQ(ChooseThreadCount("", {"1111", "1111", "00001111"}, 2, INFINITY), 4);
  EXPECT_EQ(ChooseThreadCount("", std::vector(6, std::string(12, '1')), 0, INFINITY), 2);
  EXPECT_EQ(ChooseThreadCount("", {"11", "11", "11", "11"}, 3, INFINITY), 1);
}

TEST(ThreadCount, RespectsTheQuotaUnlessOmpNumThreadsIsSet) {
  const std::vector masks(2, std::string(64, '1'));
  EXPECT_EQ(ChooseThreadCount("", masks, 0, 6.5), 3);
  EXPECT_EQ(ChooseThreadCount("0", masks, 0, 0.5), 1);
  EXPECT_EQ(ChooseThreadCount("12,2", masks, 0, 6.5), 12);
}

TEST(BindingWarning, AppearsOnlyForOneBoundCoreOfMany) {
  EXPECT_THAT(GetBindingWarning(1, 2, 16), testing::Optional(testing::HasSubstr("1 of 16 CPUs")));
  EXPECT_THAT(GetBindingWarning(2, 1, 4), testing::Optional(testing::HasSubstr("--bind-to none")));
  EXPECT_EQ(GetBindingWarning(1, 2, 2), std::nullopt);
  EXPECT_EQ(GetBindingWarning(2, 8, 16), std::nullopt);
  EXPECT_EQ(GetBindingWarning(8, 2, 64), std::nullopt);
}

TEST(CpuQuota, UsesTheLowestAncestorQuotaInCgroupV2) {
  const test::TemporaryDirectory root;
  root.WriteFile("proc/self/cgroup", "0::/job/step\n");
  root.WriteFile("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  EXPECT_EQ(GetCpuQuota(root.path()), INFINITY);
  root.WriteFile("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  root.WriteFile("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(GetCpuQuota(root.path()), 2.5);
}

TEST(CpuQuota, ReadsCgroupV1InAContainer) {
  const test::TemporaryDirectory root;
  root.WriteFile("proc/self/cgroup", "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n");
  root.WriteFile("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.WriteFile("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(GetCpuQuota(root.path()), INFINITY);
  root.WriteFile("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  EXPECT_EQ(GetCpuQuota(root.path()), 3);
}

TEST(HostMemoryBytes, RespectsCgroupV1AndV2Limits) {
  const test::TemporaryDirectory root;
  root.WriteFile("proc/self/cgroup", "4:memory:/job\n0::/job\n");
  root.WriteFile("sys/fs/cgroup/job/memory.max", "2000000\n");
  EXPECT_EQ(GetHostMemoryBytes(root.path()), 2000000);
  root.WriteFile("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1000000\n");
  EXPECT_EQ(GetHostMemoryBytes(root.path()), 1000000);
}

}  // namespace
}  // namespace baton
