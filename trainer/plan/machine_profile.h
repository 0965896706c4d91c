// The machine that a job is planned for: its memory, throughput and latencies.
#pragma once

#include "trainer/config/config.h"

namespace baton {

// All values are for one rank. Bandwidths are in bytes per second.
struct MachineProfile {
  int world_size = 1;
  bool is_gpu = false;
  double memory_bytes = 0;           // The hard limit.
  double budget_bytes = 0;           // The lower limit that the planner aims for.
  double base_bytes = 0;             // In use before any tensor is allocated.
  double gemm_flops_per_second = 0;  // In large GEMMs.
  double memory_bandwidth = 0;       // Bounds the other ops.
  double layer_seconds = 0;   // The minimum device time of a layer's forward and backward passes.
  double launch_seconds = 0;  // The host time to launch those on a GPU without a CUDA graph.
  double link_bandwidth = 0;  // Point to point.
  double collective_bandwidth = 0;  // Sent by one rank in an all-reduce or all-gather.
  double latency_seconds = 0;       // Of one message.
  // For offloading from a GPU: the pinned host memory that it may use, and the rate of the copies.
  double pinned_memory_bytes = 0;
  double host_bandwidth = 0;
};

// The hardware that the ranks have detected. Threads and memory are the minimum over the ranks.
struct HardwareInfo {
  int world_size = 1;
  bool is_gpu = false;
  int thread_count = 1;
  double memory_bytes = 0;
  double host_memory_bytes = 0;  // The rank's share of its host's.
};

// Returns the built-in profile that dist.profile names, or for auto the one for `hardware`, with
// dist.memory_gib, dist.tflops and dist.link_gb_per_s overriding its values. Nothing is timed, so
// the same job always gets the same layout.
MachineProfile MakeMachineProfile(const Config& config, const HardwareInfo& hardware, bool is_bf16);

}  // namespace baton
