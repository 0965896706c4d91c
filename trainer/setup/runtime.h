// A rank's compute resources: its device, its precision and its transport to the other ranks.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <memory>
#include <string>

#include "dist/transport/transport.h"
#include "dist/world/world.h"
#include "trainer/config/config.h"
#include "trainer/plan/machine_profile.h"

namespace baton {

class ParameterStore;
struct ModelSpec;

class Runtime {
 public:
  // Collective: all ranks resolve `device: auto` and `precision: auto` identically. Sets LibTorch's
  // process-wide options, so that a sweep's trial inherits none from the previous trial.
  Runtime(const World& world, const Config& config);

  const World& world() const { return world_; }
  Transport& transport() const { return *transport_; }
  c10::Device device() const { return device_; }
  Precision precision() const { return precision_; }
  c10::ScalarType compute_type() const;
  // Enables fp8 GEMMs for a new model's `weights` if precision() is fp8.
  void ApplyPrecision(ParameterStore& weights) const;
  // Returns `spec`, for the constructor of a Model that is not trainable. Throws a UserError, the
  // same on all ranks, if that model cannot fit.
  ModelSpec RequireInferenceMemory(ModelSpec spec, const Config& config) const;
  const HardwareInfo& hardware() const { return hardware_; }
  // Returns this rank's peak so far: reserved tensor memory on a GPU, and the RSS on a CPU.
  int64_t GetPeakMemoryBytes() const;

  // Names the rank count, thread count and device type, on which a bit-for-bit resume depends.
  const std::string& hardware_description() const { return hardware_description_; }
  // Returns "CPU", or the GPU's index, model and PCI bus.
  std::string GetDeviceName() const;

  void set_precision(Precision precision) { precision_ = precision; }

  // Logs the cause if attention on this GPU falls back from the fused kernels to ATen's ops.
  void WarnAboutSlowAttention(int64_t head_dim, double dropout_rate) const;

  // Blocks until the device has completed all queued work.
  void Synchronize() const;

 private:
  void InitializeGpu(const Config& config);

  const World& world_;
  c10::Device device_ = c10::kCPU;
  Precision precision_ = Precision::kFp32;
  std::string hardware_description_;
  HardwareInfo hardware_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace baton
