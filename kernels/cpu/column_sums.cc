#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/column_sums.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

void RunColumnSum(const ColumnSumArgs args, int64_t begin, int64_t end, float* partial_sums) {
  DispatchDataType(args.type, [&]<typename T>(T) BATON_LAMBDA {
    for (int64_t row = begin; row < end; ++row) {
      const T* x = static_cast<const T*>(args.x) + row * args.column_count;
      ForEachVector(args.column_count, [&](int64_t i, auto lane_count) BATON_LAMBDA {
        AddTo(Load(x + i, lane_count), partial_sums + i, lane_count);
      });
    }
  });
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {

HWY_EXPORT(RunColumnSum);

void RunKernel(const CpuContext&, const ColumnSumArgs& args) {
  ParallelForWithColumnSums(args.row_count, args.column_count, {args.sums},
                            std::bind_front(HWY_DYNAMIC_POINTER(RunColumnSum), args));
}

}  // namespace baton::raw
#endif
