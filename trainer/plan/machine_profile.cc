#include "trainer/plan/machine_profile.h"

namespace baton {
namespace {

// Of a rank's host memory. Pinned pages cannot be swapped or reclaimed.
constexpr double kPinnedMemoryFraction = 0.5;

// Compute is fitted to runs on one H100 80GB HBM3. The links are nominal: 400 Gb/s to each GPU, and
// all-reduces that use NVLink within nodes of eight. So is the host: 1 TiB for a node, and half the
// rate of PCIe 5, since two GPUs share a switch.
MachineProfile MakeH100Profile(bool is_bf16) {
  return {.is_gpu = true,
          .memory_bytes = 79 * 0x1p30,
          .base_bytes = 1.5 * 0x1p30,
          .gemm_flops_per_second = is_bf16 ? 650e12 : 45e12,
          .memory_bandwidth = 2.8e12,
          .layer_seconds = 90e-6,
          .launch_seconds = 540e-6,
          .link_bandwidth = 45e9,
          .collective_bandwidth = 300e9,
          .latency_seconds = 10e-6,
          .pinned_memory_bytes = kPinnedMemoryFraction * 128 * 0x1p30,
          .host_bandwidth = 25e9};
}

// Fitted to runs on two cores of an AMD EPYC (Zen 3) that share memory.
MachineProfile MakeCpuProfile(int thread_count, bool is_bf16) {
  return {.base_bytes = 165 * 0x1p20,
          .gemm_flops_per_second = thread_count * (is_bf16 ? 250e9 : 85e9),
          .memory_bandwidth = thread_count * 40e9,
          .layer_seconds = 150e-6,
          .link_bandwidth = 5e9,
          .collective_bandwidth = 2e9,
          .latency_seconds = 20e-6};
}

}  // namespace

MachineProfile MakeMachineProfile(const Config& config, const HardwareInfo& hardware,
                                  bool is_bf16) {
  const auto& dist = config.dist;
  MachineProfile machine =
      dist.profile == ProfileKind::kH100 || (dist.profile == kAuto && hardware.is_gpu)
          ? MakeH100Profile(is_bf16)
          : MakeCpuProfile(hardware.thread_count, is_bf16);
  machine.world_size = hardware.world_size;
  if (machine.is_gpu == hardware.is_gpu || !machine.is_gpu)
    machine.memory_bytes = hardware.memory_bytes;
  if (hardware.is_gpu)
    machine.pinned_memory_bytes = kPinnedMemoryFraction * hardware.host_memory_bytes;
  // The remainder is for fragmentation and validation, and on a CPU host for other programs.
  machine.budget_bytes = machine.memory_bytes * (machine.is_gpu ? 0.85 : 0.67);
  if (dist.memory_gib) machine.budget_bytes = machine.memory_bytes = *dist.memory_gib * 0x1p30;
  if (dist.tflops) machine.gemm_flops_per_second = *dist.tflops * 1e12;
  if (dist.link_gb_per_s)
    machine.link_bandwidth = machine.collective_bandwidth = *dist.link_gb_per_s * 1e9;
  return machine;
}

}  // namespace baton
