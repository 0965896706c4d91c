#include "kernels/runtime/platform.h"

#include <ATen/Parallel.h>
#include <ATen/native/CPUBlas.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <malloc.h>

#include <new>

#ifdef BATON_CUDA
#include <ATen/cuda/CUDAContextLight.h>
#endif

#include "base/logging.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/onednn_gemm.h"

namespace baton {
namespace {

// Serves sizes in [kMinArenaBytes, kRegionBytes] from an arena. Smaller blocks, which malloc reuses
// well, would fragment it; larger ones are the flat buffers, which live as long as the model.
class HostAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size_bytes) override {
    void* data = size_bytes >= kMinArenaBytes && size_bytes <= kRegionBytes
                     ? GetArena().Allocate(size_bytes)
                     : AllocateOutsideArena(size_bytes);
    return {data, data, &Free, at::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* destination, const void* source, size_t size_bytes) const override {
    default_copy_data(destination, source, size_bytes);
  }

 private:
  static constexpr size_t kMinArenaBytes = 16 << 10;
  static constexpr size_t kRegionBytes = 256 << 20;

  static void* AllocateOutsideArena(size_t size_bytes) try {
    return c10::alloc_cpu(size_bytes);
  } catch (const c10::Error&) {
    throw std::bad_alloc();
  }

  // A static, because LibTorch's deleters take no context. Never destroyed, because tensors may
  // outlive main().
  static Arena& GetArena() {
    static auto* const arena = new Arena(kRegionBytes);
    return *arena;
  }
  static void Free(void* data) {
    if (!GetArena().Free(data)) c10::free_cpu(data);
  }
};

void RunBrgemm(const raw::MatrixUnitGemmArgs& args) {
  at::native::cpublas::brgemm(args.m, args.n, args.k, args.lda, args.ldb, args.ldc, args.accumulate,
                              static_cast<const at::BFloat16*>(args.a),
                              static_cast<const at::BFloat16*>(args.b), args.c, /*is_vnni=*/true);
}

void ReleaseBrgemmTiles() { at::native::cpublas::brgemm_release(/*is_vnni=*/true); }

}  // namespace

const raw::MatrixUnit* FindMatrixUnit() {
  static constexpr raw::MatrixUnit kAmx = {RunBrgemm, ReleaseBrgemmTiles};
  // could_pack() is true only with AMX, and obeys ONEDNN_MAX_CPU_ISA. With only AVX512-BF16, brgemm
  // would use the same dot-product instruction as the Highway kernels, at a higher cost per call.
  return at::native::cpublas::could_pack(at::kBFloat16) ? &kAmx : nullptr;
}

void InitializeKernels(int thread_count) {
  at::set_num_threads(thread_count);
  // The kernels and oneDNN allocate workspaces with malloc. With the default thresholds, it would
  // return them to the operating system after each call.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  static auto* const allocator = new HostAllocator();
  c10::SetCPUAllocator(allocator, /*priority=*/1);
  raw::SetAttentionMatrixUnit(FindMatrixUnit());
  VLOG(1) << "CPU kernels: thread_count=" << thread_count
          << ", oneDNN bf16 GEMM=" << raw::HasFastOneDnnBf16()
          << ", AMX attention=" << (FindMatrixUnit() != nullptr);
}

int GetComputeCapabilityMajor([[maybe_unused]] at::Device device) {
#ifdef BATON_CUDA
  if (device.is_cuda()) return at::cuda::getDeviceProperties(device.index())->major;
#endif
  return 0;
}

bool HasFastBf16(at::Device device) {
  return device.is_cuda() ? GetComputeCapabilityMajor(device) >= 8 : raw::HasFastOneDnnBf16();
}

}  // namespace baton
