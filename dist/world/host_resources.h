// The CPUs and memory of the host that a rank may use, given its affinity mask and cgroup limits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// Returns one character per CPU: '1' if the calling thread may run on it, and otherwise '0'.
// Trailing zeros are omitted.
std::string GetAffinityMask();

// Returns the CPU time that this process's cgroups (v1 or v2) allow, in CPUs, or infinity if there
// is no quota. Tests pass another directory as the file system's `root`.
double GetCpuQuota(const std::filesystem::path& root = "/");

// Returns the number of compute threads for `local_rank`, which is at least 1. If
// `omp_num_threads` starts with a positive number, that is the result. Otherwise each CPU is
// divided evenly among the host's ranks whose affinity masks contain it, and `cpu_quota` among all
// of them. For example, the masks {"1111", "1111", "00001111"} give 2, 2 and 4 threads.
int ChooseThreadCount(std::string_view omp_num_threads,
                      const std::vector<std::string>& affinity_masks, int local_rank,
                      double cpu_quota);

// Returns the number of CPUs that this process could use without its affinity mask: those of its
// cpuset, limited by its quota.
int CountAvailableCpus();

// Returns a warning if a launcher has bound a rank to the `bound_cpu_count` hardware threads of one
// core, although the host has at least twice that many for each of its `local_rank_count` ranks.
std::optional<std::string> GetBindingWarning(int bound_cpu_count, int local_rank_count,
                                             int available_cpu_count);

// Returns the host's physical memory, or this process's cgroup limit if that is lower.
int64_t GetHostMemoryBytes(const std::filesystem::path& root = "/");

}  // namespace baton
