#include "trainer/setup/runtime.h"

#include <ATen/ATen.h>
#include <c10/core/AutogradState.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/logging.h"
#include "base/strings.h"
#include "dist/world/host_resources.h"
#include "kernels/ops/fused_attention.h"
#include "kernels/runtime/parameters.h"
#include "kernels/runtime/platform.h"
#include "model/model.h"
#include "trainer/plan/refusal.h"
#include "trainer/ui/log.h"

#ifdef BATON_CUDA
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#endif

namespace baton {
namespace {

int64_t AllReduceMin(const World& world, int64_t value) {
  for (const std::string& text : world.AllGather(std::to_string(value))) {
    value = std::min<int64_t>(value, std::stoll(text));
  }
  return value;
}

#ifdef BATON_CUDA
// Sets an environment variable, and restores it when destroyed.
class ScopedEnvironmentVariable {
 public:
  ScopedEnvironmentVariable(const char* name, const char* value) : name_(name) {
    if (const char* previous = std::getenv(name)) previous_value_ = previous;
    setenv(name, value, /*replace=*/1);
  }
  ScopedEnvironmentVariable(const ScopedEnvironmentVariable&) = delete;
  ScopedEnvironmentVariable& operator=(const ScopedEnvironmentVariable&) = delete;
  ~ScopedEnvironmentVariable() {
    if (previous_value_) {
      setenv(name_, previous_value_->c_str(), /*replace=*/1);
    } else {
      unsetenv(name_);
    }
  }

 private:
  const char* name_;
  std::optional<std::string> previous_value_;
};
#endif

}  // namespace

Runtime::Runtime(const World& world, const Config& config) : world_(world) {
  world.activity().timeout_seconds = config.dist.timeout;
  InitializeKernels(world.thread_count());
  // Backward passes run on the calling thread, which saves a thread switch for each cell.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);

  const bool use_gpu = config.device != DeviceKind::kCpu &&
                       AllReduceMin(world, at::hasCUDA() ? at::getNumGPUs() : 0) > 0;
  if (config.device == DeviceKind::kCuda && !use_gpu) {
    throw UserError("device is cuda, but {}",
                    at::hasCUDA() ? "a rank sees no GPU" : "no GPU is usable with this build");
  }
  at::globalContext().setDeterministicAlgorithms(use_gpu && config.train.deterministic,
                                                 /*warn_only=*/false);
  const int64_t host_memory_bytes = AllReduceMin(world, GetHostMemoryBytes() / world.local_size());
  if (use_gpu) {
    InitializeGpu(config);
  } else {
    hardware_.memory_bytes = 1.0 * host_memory_bytes;
    transport_ = MakeMpiTransport(world);
  }
  hardware_ = {world.size(), use_gpu, static_cast<int>(AllReduceMin(world, world.thread_count())),
               1.0 * AllReduceMin(world, std::llround(hardware_.memory_bytes)),
               1.0 * host_memory_bytes};
  if (config.precision) {
    precision_ = *config.precision;
  } else {
    precision_ = AllReduceMin(world, HasFastBf16(device_)) ? Precision::kBf16 : Precision::kFp32;
  }

  hardware_description_ =
      std::format("{} with {} each", FormatCount(world.size(), "rank"),
                  use_gpu ? "a GPU" : FormatCount(hardware_.thread_count, "CPU thread"));
  VLOG(1) << "rank " << world.rank() << " computes on " << GetDeviceName() << " in "
          << GetEnumName(precision_) << "; " << hardware_description_;
}

void Runtime::InitializeGpu([[maybe_unused]] const Config& config) {
#ifdef BATON_CUDA
  device_ = c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(SelectGpu(world_)));
  c10::cuda::set_device(device_.index());
  // The default stream can't be captured, and would synchronize with NCCL's. Later runtimes reuse
  // the first one's stream, since LibTorch caches memory and cuBLAS workspaces by stream.
  if (c10::cuda::getCurrentCUDAStream() == c10::cuda::getDefaultCUDAStream())
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
  // NCCL allocates outside that cache, so it can't reclaim what an earlier trial left there.
  at::globalContext().lazyInitDevice(c10::kCUDA);
  c10::cuda::CUDACachingAllocator::emptyCache();
  // A weight may be used on a side stream within a CUDA graph, and on this stream outside it.
  at::globalContext().setWarnOnAccumulateGradStreamMismatch(false);
  // Deterministic mode needs this workspace size. It is read once per process, so always set it.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  // Other processes may hold part of the GPU. Rounding to whole GiB keeps the planner's choices the
  // same from job to job, and this process's tensors count as available.
  size_t free_bytes = 0, total_bytes = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
  free_bytes +=
      c10::cuda::CUDACachingAllocator::getDeviceStats(device_.index()).reserved_bytes[0].current;
  hardware_.memory_bytes = free_bytes >> 30 << 30;
  // An all-reduce inside an NVSwitch has no fixed order. NCCL reads NCCL_ALGO at initialization.
  std::optional<ScopedEnvironmentVariable> nccl_algorithm;
  if (config.train.deterministic) nccl_algorithm.emplace("NCCL_ALGO", "Ring");
  transport_ =
      MakeNcclTransport(world_, device_.index(), c10::cuda::getCurrentCUDAStream().stream());
#endif
}

c10::ScalarType Runtime::compute_type() const {
  switch (precision_) {
    case Precision::kBf16:
    case Precision::kFp8:
      return c10::kBFloat16;
    case Precision::kFp32:
      return c10::kFloat;
    case Precision::kFp64:
      return c10::kDouble;
  }
  std::unreachable();
}

void Runtime::ApplyPrecision(ParameterStore& weights) const {
  if (precision_ != Precision::kFp8) return;
#ifdef BATON_CUDA
  if (device_.is_cuda()) {
    const cudaDeviceProp* properties = at::cuda::getCurrentDeviceProperties();
    if (std::pair(properties->major, properties->minor) < std::pair(8, 9)) {
      throw UserError(
          "precision is fp8, which needs compute capability 8.9, but {} has {}.{}; set "
          "precision=bf16",
          GetDeviceName(), properties->major, properties->minor);
    }
  }
#endif
  if (device_.is_cpu())
    Log("warning: on a CPU, precision=fp8 only emulates fp8's rounding, and is slower than bf16");
  weights.EnableFp8();
}

ModelSpec Runtime::RequireInferenceMemory(ModelSpec spec, const Config& config) const {
  const ModelFootprint footprint = ComputeFootprint(spec, precision_, hardware_.is_gpu);
  std::vector<ModelAlternative> alternatives =
      ListModelAlternatives(spec, precision_, hardware_.is_gpu);
  std::erase_if(alternatives, [&](const ModelAlternative& alternative) {
    return alternative.tuning_kind != spec.tuning.kind;
  });
  RequireInferenceFits(footprint, MakeMachineProfile(config, hardware_, footprint.is_bf16),
                       alternatives);
  return spec;
}

int64_t Runtime::GetPeakMemoryBytes() const {
#ifdef BATON_CUDA
  if (device_.is_cuda()) {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(device_.index()).reserved_bytes[0].peak;
  }
#endif
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss << 10;
}

std::string Runtime::GetDeviceName() const {
#ifdef BATON_CUDA
  if (device_.is_cuda()) {
    const cudaDeviceProp* properties = at::cuda::getCurrentDeviceProperties();
    return std::format("GPU {} ({} on bus {:02x})", static_cast<int>(device_.index()),
                       properties->name, properties->pciBusID);
  }
#endif
  return "CPU";
}

void Runtime::WarnAboutSlowAttention(int64_t head_dim, double dropout_rate) const {
  if (!device_.is_cuda()) return;
  if (const auto cause = FindAttentionFallbackReason(compute_type(), head_dim, dropout_rate,
                                                     GetGpuAttentionSupport(device_))) {
    Log("warning: attention with heads of width {} takes the unfused ATen form, which is much "
        "slower and stores all scores: {}",
        head_dim, *cause);
  }
}

void Runtime::Synchronize() const {
#ifdef BATON_CUDA
  if (device_.is_cuda()) c10::cuda::device_synchronize();
#endif
}

}  // namespace baton
