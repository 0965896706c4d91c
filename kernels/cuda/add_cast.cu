#include "kernels/cuda/column_sums.cuh"
#include "kernels/raw/add_cast_args.h"
#include "kernels/raw/row_groups.h"

namespace baton::raw {
namespace {

struct ForwardFunctor : AddCastForwardArgs {
  template <int kWidth>
  __device__ void Apply(int64_t row, int64_t column) const {
    const int64_t index = row * hidden_size + column;
    const float* bias = GetGroupVector(sublayer_bias, sublayer_bias_stride, rows_per_group, row);
    const auto output = Load<kWidth>(sublayer_output, index, type) + Load<kWidth>(bias, column);
    const auto x = Load<kWidth>(residual, index) + ApplyDropout(output, dropout, row, column);
    Store(x, sum, index);
    Store(x, copy, index, type);
    const int64_t suffix_row = suffix != nullptr ? suffix_rows.FindRow(row) : -1;
    if (suffix_row >= 0) Store(x, suffix, suffix_row * hidden_size + column, type);
  }
};

struct BackwardFunctor : AddCastBackwardArgs {
  static constexpr int kSumCount = 1;

  template <int kWidth>
  __device__ void Apply(int64_t row, int64_t column, PackedVector<kWidth>* sums) const {
    const int64_t index = row * hidden_size + column;
    auto grad = Load<kWidth>(sum_grad, index) + Load<kWidth>(copy_grad, index, type);
    const int64_t suffix_row = suffix_grad != nullptr ? suffix_rows.FindRow(row) : -1;
    if (suffix_row >= 0) {
      grad = grad + Load<kWidth>(suffix_grad, suffix_row * hidden_size + column, type);
    }
    Store(grad, residual_grad, index);
    grad = ApplyDropout(grad, dropout, row, column);
    Store(grad, sublayer_grad, index, type);
    sums[0] = sums[0] + grad;
  }
};

}  // namespace

void RunKernel(const CudaContext& context, const AddCastForwardArgs& args) {
  const bool is_vectorized =
      IsVectorizable(args.hidden_size, args.residual, args.sublayer_output, args.sublayer_bias,
                     args.sublayer_bias_stride, args.sum, args.copy, args.suffix);
  LaunchElementwise(context, args.row_count, args.hidden_size, is_vectorized, ForwardFunctor{args});
}

void RunKernel(const CudaContext& context, const AddCastBackwardArgs& args) {
  const bool is_vectorized =
      IsVectorizable(args.hidden_size, args.sum_grad, args.copy_grad, args.suffix_grad,
                     args.residual_grad, args.sublayer_grad);
  LaunchElementwiseWithColumnSums(context, args.row_count, args.hidden_size, is_vectorized,
                                  BackwardFunctor{args}, {{args.sublayer_bias_grad}});
}

}  // namespace baton::raw
