// Vector loads and stores for arrays whose DataType is a run-time value. The branch is predictable,
// and saves one instantiation of the kernel per type. Compiled once per instruction set.
#if defined(BATON_KERNELS_CPU_TYPED_ELEMENTS_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_TYPED_ELEMENTS_H_
#undef BATON_KERNELS_CPU_TYPED_ELEMENTS_H_
#else
#define BATON_KERNELS_CPU_TYPED_ELEMENTS_H_
#endif

#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {

template <typename LaneCount>
HWY_INLINE Real LoadElements(const void* array, int64_t index, LaneCount lane_count,
                             DataType type = DataType::kFloat32) {
  return type == DataType::kFloat32 ? Load(static_cast<const float*>(array) + index, lane_count)
                                    : Load(static_cast<const Bf16*>(array) + index, lane_count);
}

template <typename LaneCount>
HWY_INLINE void StoreElements(Real x, void* array, int64_t index, LaneCount lane_count,
                              DataType type = DataType::kFloat32) {
  if (type == DataType::kFloat32) {
    Store(x, static_cast<float*>(array) + index, lane_count);
  } else {
    Store(x, static_cast<Bf16*>(array) + index, lane_count);
  }
}

}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
