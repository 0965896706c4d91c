#include "dist/world/host_resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <format>
#include <fstream>
#include <future>
#include <limits>

#include "base/logging.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr int kCpuSetCount = 8;  // Linux allows 8,192 CPUs, and one cpu_set_t holds 1,024.
constexpr size_t kCpuSetsBytes = kCpuSetCount * sizeof(cpu_set_t);
constexpr double kNoLimit = std::numeric_limits<double>::infinity();

// Without a quota, cgroup v2 writes "max" and v1 writes -1.
double ReadCpuQuota(const fs::path& cgroup_directory) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(cgroup_directory / "cpu.max") >> quota >> period)) {
    std::ifstream(cgroup_directory / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup_directory / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kNoLimit;
}

double ReadMemoryLimitBytes(const fs::path& cgroup_directory) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {  // v2 and v1
    if (double limit = 0; std::ifstream(cgroup_directory / name) >> limit) return limit;
  }
  return kNoLimit;
}

// Returns the minimum of `read_limit` over this process's cgroups and all their ancestors.
double GetMinimumCgroupLimit(const fs::path& root, double (*read_limit)(const fs::path&)) {
  double minimum = kNoLimit;
  std::ifstream lines(root / "proc/self/cgroup");
  std::string hierarchy_id;
  std::string controllers;  // Empty for v2. For v1, it is also the name of the mount.
  std::string cgroup_path;
  while (std::getline(lines, hierarchy_id, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, cgroup_path)) {
    // In a container, the mount itself is the process's cgroup.
    fs::path directory = root / "sys/fs/cgroup" / controllers;
    minimum = std::min(minimum, read_limit(directory));
    for (const auto& component : fs::path(cgroup_path).relative_path()) {
      directory /= component;
      minimum = std::min(minimum, read_limit(directory));
    }
  }
  return minimum;
}

}  // namespace

std::string GetAffinityMask() {
  std::vector<cpu_set_t> cpu_sets(kCpuSetCount);
  CHECK_EQ(sched_getaffinity(0, kCpuSetsBytes, cpu_sets.data()), 0) << std::strerror(errno);
  std::string mask;
  for (size_t cpu = 0; cpu < 8 * kCpuSetsBytes; ++cpu) {
    mask += CPU_ISSET_S(cpu, kCpuSetsBytes, cpu_sets.data()) ? '1' : '0';
  }
  return mask.substr(0, mask.rfind('1') + 1);
}

double GetCpuQuota(const fs::path& root) { return GetMinimumCgroupLimit(root, ReadCpuQuota); }

int CountAvailableCpus() {
  // Affinity is per thread, so a temporary thread can request all CPUs. The kernel grants those of
  // the cpuset.
  const auto count_cpuset_cpus = [] {
    std::vector<cpu_set_t> cpu_sets(kCpuSetCount);
    std::memset(cpu_sets.data(), 0xff, kCpuSetsBytes);
    sched_setaffinity(0, kCpuSetsBytes, cpu_sets.data());
    return std::ranges::count(GetAffinityMask(), '1');
  };
  return static_cast<int>(
      std::min<double>(std::async(std::launch::async, count_cpuset_cpus).get(), GetCpuQuota()));
}

std::optional<std::string> GetBindingWarning(int bound_cpu_count, int local_rank_count,
                                             int available_cpu_count) {
  constexpr int kThreadsPerCore = 2;
  const int cpus_per_rank = available_cpu_count / local_rank_count;
  if (bound_cpu_count > kThreadsPerCore || cpus_per_rank < 2 * bound_cpu_count) return std::nullopt;
  return std::format(
      "warning: the launcher bound this rank to {} of {} CPUs, where each rank on the host could "
      "have {}. Pass --bind-to none to mpirun, or --cpus-per-task {} to srun.",
      bound_cpu_count, available_cpu_count, cpus_per_rank, cpus_per_rank);
}

int64_t GetHostMemoryBytes(const fs::path& root) {
  const double physical_bytes = 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return static_cast<int64_t>(
      std::min(GetMinimumCgroupLimit(root, ReadMemoryLimitBytes), physical_bytes));
}

int ChooseThreadCount(std::string_view omp_num_threads,
                      const std::vector<std::string>& affinity_masks, int local_rank,
                      double cpu_quota) {
  int requested_count = 0;
  std::from_chars(omp_num_threads.data(), omp_num_threads.data() + omp_num_threads.size(),
                  requested_count);
  if (requested_count > 0) return requested_count;

  double cpu_share = 1e-6;  // Absorbs rounding, so that six times 1/6 is not truncated to 0.
  for (size_t cpu = 0; cpu < affinity_masks[local_rank].size(); ++cpu) {
    const auto contains_cpu = [&](const std::string& mask) {
      return cpu < mask.size() && mask[cpu] == '1';
    };
    if (contains_cpu(affinity_masks[local_rank]))
      cpu_share += 1.0 / std::ranges::count_if(affinity_masks, contains_cpu);
  }
  return std::max(1, static_cast<int>(std::min(cpu_share, cpu_quota / affinity_masks.size())));
}

}  // namespace baton
