// Measures CAMELoT's nearest-key search over 10,000 filled slots, relative to a large square GEMM.
#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <print>
#include <ranges>
#include <thread>

#include "kernels/ops/gemm.h"
#include "kernels/ops/nearest_keys.h"
#include "kernels/runtime/platform.h"

namespace {

// Returns the GFLOP/s of the fastest of 8 calls of `function`.
template <typename Function>
double MeasureGigaflops(double multiply_add_count, const Function& function) {
  auto min_duration = std::chrono::steady_clock::duration::max();
  for (int repetition = 0; repetition < 8; ++repetition) {
    const auto start = std::chrono::steady_clock::now();
    function();
    min_duration = std::min(min_duration, std::chrono::steady_clock::now() - start);
  }
  return 2e-9 * multiply_add_count / std::chrono::duration<double>(min_duration).count();
}

}  // namespace

int main() {
  constexpr int64_t kSlotCount = 10000;
  constexpr int64_t kHeadDim = 64;
  baton::InitializeKernels(static_cast<int>(std::thread::hardware_concurrency()));
  const at::Tensor square = at::randn({2048, 2048});
  const double peak_gigaflops =
      MeasureGigaflops(2048.0 * 2048 * 2048, [&] { baton::ComputeGemm(square, square.t()); });
  std::print("square product: {:.0f} GFLOP/s\n", peak_gigaflops);
  for (const int64_t head_count : {12, 3}) {
    // The keys of 12 layers, so that they do not all fit in the cache.
    const at::Tensor keys = at::randn({12, head_count, kSlotCount, kHeadDim});
    for (const auto [window_length, neighbor_count] :
         std::views::cartesian_product(std::array{128, 512}, std::array{1, 8, 32})) {
      const at::Tensor queries = at::randn({head_count, window_length, kHeadDim});
      const double gigaflops = MeasureGigaflops(keys.numel() * window_length, [&] {
        for (const at::Tensor& layer_keys : keys.unbind()) {
          baton::FindNearestKeys(
              queries, {layer_keys, at::full({head_count}, kSlotCount, at::kLong)}, neighbor_count);
        }
      });
      std::print("{} key heads, window {}, top {}: {:.0f} GFLOP/s, {:.0f}% of that\n", head_count,
                 window_length, neighbor_count, gigaflops, 100 * gigaflops / peak_gigaflops);
    }
  }
}
