#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/activation.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/vector_math.h"
#include "kernels/raw/row_groups.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

// Loads x + bias at `column` of `row`. `bias` may be null.
template <typename T, typename LaneCount>
HWY_INLINE Real LoadWithBias(const T* row, const float* bias, int64_t column,
                             LaneCount lane_count) {
  const Real x = Load(row + column, lane_count);
  return bias != nullptr ? x + Load(bias + column, lane_count) : x;
}

// Processes rows [begin, end).
void RunActivationForward(const ActivationForwardArgs args, int64_t begin, int64_t end) {
  DispatchDataType(args.type, [&]<typename T>(T) BATON_LAMBDA {
    for (int64_t row = begin; row < end; ++row) {
      const T* x =
          static_cast<const T*>(args.x) + row * args.intermediate_size * (args.is_gated ? 2 : 1);
      const float* bias = GetGroupVector(args.bias, args.bias_stride, args.rows_per_group, row);
      T* out = static_cast<T*>(args.out) + row * args.intermediate_size;
      ForEachVector(args.intermediate_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
        const Real first = LoadWithBias(x, bias, i, lane_count);
        Store(args.is_gated
                  ? ApplyGate(first, LoadWithBias(x, bias, args.intermediate_size + i, lane_count),
                              args.function)
                        .value
                  : Gelu(first, args.function).value,
              out + i, lane_count);
      });
    }
  });
}

// Processes rows [begin, end), and accumulates their bias gradient into `bias_grad`.
void RunActivationBackward(const ActivationBackwardArgs backward, int64_t begin, int64_t end,
                           float* bias_grad) {
  const ActivationForwardArgs& args = backward.forward;
  DispatchDataType(args.type, [&]<typename T>(T) BATON_LAMBDA {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t row_offset = row * args.intermediate_size * (args.is_gated ? 2 : 1);
      const T* x = static_cast<const T*>(args.x) + row_offset;
      const auto store_grad = [&](Real grad, int64_t column, auto lane_count) BATON_LAMBDA {
        Store(grad, static_cast<T*>(backward.x_grad) + row_offset + column, lane_count);
        if (backward.bias_grad != nullptr) AddTo(grad, bias_grad + column, lane_count);
      };
      ForEachVector(args.intermediate_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
        const Real grad =
            Load(static_cast<const T*>(backward.out_grad) + row * args.intermediate_size + i,
                 lane_count);
        Real value;
        if (args.is_gated) {
          const GatedResult gated = ApplyGate(
              LoadWithBias(x, args.bias, i, lane_count),
              LoadWithBias(x, args.bias, args.intermediate_size + i, lane_count), args.function);
          store_grad(grad * gated.gate_derivative, i, lane_count);
          store_grad(grad * gated.up_derivative, args.intermediate_size + i, lane_count);
          value = gated.value;
        } else {
          const ValueAndDerivative gelu =
              Gelu(LoadWithBias(x, args.bias, i, lane_count), args.function);
          store_grad(grad * gelu.derivative, i, lane_count);
          value = gelu.value;
        }
        if (args.out != nullptr) {
          Store(value, static_cast<T*>(args.out) + row * args.intermediate_size + i, lane_count);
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

HWY_EXPORT(RunActivationForward);
HWY_EXPORT(RunActivationBackward);

void RunKernel(const CpuContext&, const ActivationForwardArgs& args) {
  ParallelFor(args.row_count, args.intermediate_size,
              std::bind_front(HWY_DYNAMIC_POINTER(RunActivationForward), args));
}

void RunKernel(const CpuContext&, const ActivationBackwardArgs& args) {
  ParallelForWithColumnSums(
      args.forward.row_count, args.forward.intermediate_size * (args.forward.is_gated ? 2 : 1),
      {args.bias_grad}, std::bind_front(HWY_DYNAMIC_POINTER(RunActivationBackward), args));
}

}  // namespace baton::raw
#endif
