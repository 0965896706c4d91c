#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/optimizer_update.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

float SumSquares(const float* x, int64_t size) {
  Real square_sum = Broadcast(0);
  ForEachVector(size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
    const Real element = Load(x + i, lane_count);
    square_sum += element * element;
  });
  return SumLanes(square_sum);
}

// Stores `master` at element i of the master weights and the compute copy, and zeroes the gradient.
template <typename LaneCount>
HWY_INLINE void StoreMasterAndZeroGrad(const ParameterUpdateView& parameter, Real master, int64_t i,
                                       LaneCount lane_count) {
  Store(master, parameter.master + i, lane_count);
  if (parameter.compute_copy != nullptr) {
    Store(master, static_cast<Bf16*>(parameter.compute_copy) + i, lane_count);
  }
  Store(Broadcast(0), parameter.grad + i, lane_count);
}

void RunAdamWUpdate(const AdamWUpdateArgs args, int64_t begin, int64_t end) {
  const Real scale = Broadcast(*args.grad_scale);
  ForEachVector(end - begin, [&](int64_t offset, auto lane_count) BATON_LAMBDA {
    const int64_t i = begin + offset;
    const AdamWState next = ComputeAdamWStep(
        {Load(args.parameter.master + i, lane_count), Load(args.first_moment + i, lane_count),
         Load(args.second_moment + i, lane_count)},
        Load(args.parameter.grad + i, lane_count) * scale, args.coefficients);
    Store(next.first_moment, args.first_moment + i, lane_count);
    Store(next.second_moment, args.second_moment + i, lane_count);
    StoreMasterAndZeroGrad(args.parameter, next.master, i, lane_count);
  });
}

void RunSgdUpdate(const SgdUpdateArgs args, int64_t begin, int64_t end) {
  ForEachVector(end - begin, [&](int64_t offset, auto lane_count) BATON_LAMBDA {
    const int64_t i = begin + offset;
    const Real master = Load(args.parameter.master + i, lane_count);
    StoreMasterAndZeroGrad(args.parameter,
                           ComputeSgdStep(master, Load(args.direction + i, lane_count),
                                          args.decay_factor, args.learning_rate),
                           i, lane_count);
  });
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {

HWY_EXPORT(SumSquares);
HWY_EXPORT(RunAdamWUpdate);
HWY_EXPORT(RunSgdUpdate);

void RunKernel(const CpuContext&, const L2NormArgs& args) {
  // Sum blocks in fp32 and add the block sums in fp64: one fp32 sum of 10^8 terms would lose most
  // of its digits.
  constexpr int64_t kBlockSize = 4096;
  std::vector<float> sums(hwy::DivCeil(args.size, kBlockSize));
  ParallelFor(std::ssize(sums), kBlockSize, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * kBlockSize;
      sums[block] =
          HWY_DYNAMIC_DISPATCH(SumSquares)(args.x + first, std::min(kBlockSize, args.size - first));
    }
  });
  *args.norm = std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
}

namespace {

// Runs `update_range` over the parameter in parallel, or only zeroes the gradient if
// *args.grad_scale is NaN.
template <typename Args>
void UpdateOrSkip(const Args& args, void (*update_range)(Args, int64_t, int64_t)) {
  if (std::isnan(*args.grad_scale)) {
    std::fill_n(args.parameter.grad, args.parameter.size, 0.0F);
  } else {
    ParallelFor(args.parameter.size, 1, std::bind_front(update_range, args));
  }
}

}  // namespace

void RunKernel(const CpuContext&, const AdamWUpdateArgs& args) {
  UpdateOrSkip(args, HWY_DYNAMIC_POINTER(RunAdamWUpdate));
}
void RunKernel(const CpuContext&, const SgdUpdateArgs& args) {
  UpdateOrSkip(args, HWY_DYNAMIC_POINTER(RunSgdUpdate));
}

}  // namespace baton::raw
#endif
