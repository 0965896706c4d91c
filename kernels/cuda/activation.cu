#include "kernels/cuda/column_sums.cuh"
#include "kernels/raw/row_groups.h"

namespace baton::raw {
namespace {

template <int kWidth>
struct ActivationResult {
  PackedVector<kWidth> value;
  // With respect to gate and up. Without gating, only the first is used.
  PackedVector<kWidth> derivatives[2];
};

template <int kWidth, bool kIsGated>
__device__ ActivationResult<kWidth> ComputeActivation(const ActivationForwardArgs& args,
                                                      const float* bias, int64_t row,
                                                      int64_t column) {
  const int64_t index = row * args.intermediate_size * (kIsGated ? 2 : 1) + column;
  const auto x = Load<kWidth>(args.x, index, args.type) + Load<kWidth>(bias, column);
  ActivationResult<kWidth> result = {};
  if constexpr (kIsGated) {
    const auto up = Load<kWidth>(args.x, index + args.intermediate_size, args.type) +
                    Load<kWidth>(bias, column + args.intermediate_size);
    const auto apply_gate = [&](ActivationFunction function) {
      for (int i = 0; i < kWidth; ++i) {
        const scalar::GatedResult gated = scalar::ApplyGate(x[i], up[i], function);
        result.value[i] = gated.value;
        result.derivatives[0][i] = gated.gate_derivative;
        result.derivatives[1][i] = gated.up_derivative;
      }
    };
    // One branch per vector instead of one per element, so that the exponentials overlap.
    if (args.function == ActivationFunction::kSilu) {
      apply_gate(ActivationFunction::kSilu);
    } else {
      apply_gate(ActivationFunction::kGeluTanh);
    }
  } else {
    for (int i = 0; i < kWidth; ++i) {
      const scalar::ValueAndDerivative gelu = scalar::Gelu(x[i], args.function);
      result.value[i] = gelu.value;
      result.derivatives[0][i] = gelu.derivative;
    }
  }
  return result;
}

template <bool kIsGated>
struct ForwardFunctor : ActivationForwardArgs {
  template <int kWidth>
  __device__ void Apply(int64_t row, int64_t column) const {
    const float* row_bias = GetGroupVector(bias, bias_stride, rows_per_group, row);
    Store(ComputeActivation<kWidth, kIsGated>(*this, row_bias, row, column).value, out,
          row * intermediate_size + column, type);
  }
};

template <bool kIsGated>
struct BackwardFunctor : ActivationBackwardArgs {
  static constexpr int kSumCount = kIsGated ? 2 : 1;

  template <int kWidth>
  __device__ void Apply(int64_t row, int64_t column, PackedVector<kWidth>* sums) const {
    const int64_t index = row * forward.intermediate_size + column;
    const auto activated = ComputeActivation<kWidth, kIsGated>(forward, forward.bias, row, column);
    // Load out_grad before storing forward.out, which may alias it.
    const auto grad = Load<kWidth>(out_grad, index, forward.type);
    Store(activated.value, forward.out, index, forward.type);
    for (int half = 0; half < kSumCount; ++half) {
      PackedVector<kWidth> input_grad;
      for (int i = 0; i < kWidth; ++i) input_grad[i] = grad[i] * activated.derivatives[half][i];
      Store(input_grad, x_grad, (row * kSumCount + half) * forward.intermediate_size + column,
            forward.type);
      sums[half] = sums[half] + input_grad;
    }
  }
};

bool CanVectorize(const ActivationForwardArgs& args) {
  return IsVectorizable(args.intermediate_size, args.x, args.bias, args.bias_stride, args.out);
}

}  // namespace

void RunKernel(const CudaContext& context, const ActivationForwardArgs& args) {
  if (args.is_gated) {
    LaunchElementwise(context, args.row_count, args.intermediate_size, CanVectorize(args),
                      ForwardFunctor<true>{args});
  } else {
    LaunchElementwise(context, args.row_count, args.intermediate_size, CanVectorize(args),
                      ForwardFunctor<false>{args});
  }
}

void RunKernel(const CudaContext& context, const ActivationBackwardArgs& args) {
  const int64_t row_count = args.forward.row_count;
  const int64_t intermediate_size = args.forward.intermediate_size;
  const bool is_vectorized =
      CanVectorize(args.forward) && IsVectorizable(args.out_grad, args.x_grad);
  if (args.forward.is_gated) {
    float* up_grad = args.bias_grad == nullptr ? nullptr : args.bias_grad + intermediate_size;
    LaunchElementwiseWithColumnSums(context, row_count, intermediate_size, is_vectorized,
                                    BackwardFunctor<true>{args}, {{args.bias_grad, up_grad}});
  } else {
    LaunchElementwiseWithColumnSums(context, row_count, intermediate_size, is_vectorized,
                                    BackwardFunctor<false>{args}, {{args.bias_grad}});
  }
}

}  // namespace baton::raw
