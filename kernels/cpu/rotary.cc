#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rotary.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

void RunRotary(const RotaryArgs args, int64_t begin, int64_t end) {
  const Real sign = Broadcast(args.is_inverse ? -1 : 1);
  DispatchDataType(args.type, [&]<typename T>(T) BATON_LAMBDA {
    for (int64_t row = begin; row < end; ++row) {
      const T* x = static_cast<const T*>(args.x) + row * args.column_count;
      T* out = static_cast<T*>(args.out) + row * args.column_count;
      // Copy the unrotated columns. If heads are only partly rotated, copy the whole row first.
      const int64_t first_copied_column =
          2 * args.pair_count == args.head_dim ? args.head_count * args.head_dim : 0;
      std::copy(x + first_copied_column, x + args.column_count, out + first_copied_column);
      const float* cos_sin = args.cos_sin_table + args.positions[row] * 2 * args.pair_count;
      ForEachVector(args.pair_count, [&](int64_t i, auto lane_count) BATON_LAMBDA {
        const Real cosine = Load(cos_sin + i, lane_count);
        const Real sine = Load(cos_sin + args.pair_count + i, lane_count) * sign;
        for (int64_t column = i; column < args.head_count * args.head_dim;
             column += args.head_dim) {
          const RotatedPair rotated =
              RotatePair(Load(x + column, lane_count),
                         Load(x + column + args.pair_count, lane_count), cosine, sine);
          Store(rotated.first, out + column, lane_count);
          Store(rotated.second, out + column + args.pair_count, lane_count);
        }
      });
    }
  });
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {

HWY_EXPORT(RunRotary);

void RunKernel(const CpuContext&, const RotaryArgs& args) {
  ParallelFor(args.row_count, args.column_count,
              std::bind_front(HWY_DYNAMIC_POINTER(RunRotary), args));
}

}  // namespace baton::raw
#endif
