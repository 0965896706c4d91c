#include "kernels/cuda/column_sums.cuh"
#include "kernels/cuda/rotary.cuh"
#include "kernels/raw/qk_norm_args.h"

namespace baton::raw {
namespace {

// One head of x. `index` is row * head_count + head.
struct HeadPosition {
  __device__ HeadPosition(const RotaryArgs& args, int64_t index)
      : row(index / args.head_count),
        head(index - row * args.head_count),
        offset(row * args.column_count + head * args.head_dim) {}

  int64_t row, head;
  int64_t offset;  // Of the head's first element.
};

// Copies the unrotated columns in the column range of the warp of `position`.
template <int kWidth>
__device__ void CopyTrailingColumns(const RotaryArgs& args, const HeadPosition& position,
                                    int first_column, int column_stride, const void* source,
                                    void* destination) {
  for (int64_t column =
           args.head_count * args.head_dim + position.head * column_stride + first_column;
       column < args.column_count; column += args.head_count * column_stride) {
    const int64_t index = position.row * args.column_count + column;
    Store(Load<kWidth>(source, index, args.type), destination, index, args.type);
  }
}

// One warp per head. Its second pass over the head reads from the cache.
struct QkNormForwardFunctor : QkNormForwardArgs {
  template <int kWidth>
  __device__ void Apply(int64_t index, int first_column, int column_stride) const {
    const HeadPosition position(rotary, index);
    const HeadNorm norm = GetNorm(position.row, position.head);
    float square_sum = 0;
    for (int column = first_column; column < rotary.head_dim; column += column_stride) {
      const auto x = Load<kWidth>(rotary.x, position.offset + column, rotary.type);
      for (int i = 0; i < kWidth; ++i) square_sum += x[i] * x[i];
    }
    const float rstd =
        scalar::ComputeRstd(WarpAllReduce(square_sum) / rotary.head_dim, norm.epsilon);
    const auto load_normed = [&](int64_t column) {
      auto x = Load<kWidth>(rotary.x, position.offset + column, rotary.type) * rstd;
      const auto weight = Load<kWidth>(norm.weight, column) + norm.weight_offset;
      for (int i = 0; i < kWidth; ++i) x[i] *= weight[i];
      return x;
    };
    for (int column = first_column; column < rotary.head_dim; column += column_stride) {
      Store(RotateVector<kWidth>(rotary, position.row, column, /*is_inverse=*/false, load_normed),
            rotary.out, position.offset + column, rotary.type);
    }
    CopyTrailingColumns<kWidth>(rotary, position, first_column, column_stride, rotary.x,
                                rotary.out);
  }
};

struct QkNormBackward : QkNormBackwardArgs {
  float* rstds;  // [row_count * head_count]

  template <int kWidth>
  __device__ PackedVector<kWidth> LoadInput(const HeadPosition& position, int64_t column) const {
    return Load<kWidth>(forward.rotary.x, position.offset + column, forward.rotary.type);
  }
  // Returns the gradient of the norm's output.
  template <int kWidth>
  __device__ PackedVector<kWidth> LoadNormedGrad(const HeadPosition& position,
                                                 int64_t column) const {
    return RotateVector<kWidth>(
        forward.rotary, position.row, column, /*is_inverse=*/true, [&](int64_t i) {
          return Load<kWidth>(out_grad, position.offset + i, forward.rotary.type);
        });
  }
};

// One warp per head. Stores x_grad and rstds.
struct InputGradFunctor : QkNormBackward {
  template <int kWidth>
  __device__ void Apply(int64_t index, int first_column, int column_stride) const {
    const RotaryArgs& rotary = forward.rotary;
    const HeadPosition position(rotary, index);
    const HeadNorm norm = forward.GetNorm(position.row, position.head);
    const auto load_standardized_grad = [&](int column) {
      auto grad = LoadNormedGrad<kWidth>(position, column);
      const auto weight = Load<kWidth>(norm.weight, column) + norm.weight_offset;
      for (int i = 0; i < kWidth; ++i) grad[i] *= weight[i];
      return grad;
    };
    float square_sum = 0;
    float product_sum = 0;
    for (int column = first_column; column < rotary.head_dim; column += column_stride) {
      const auto x = LoadInput<kWidth>(position, column);
      const auto grad = load_standardized_grad(column);
      for (int i = 0; i < kWidth; ++i) {
        square_sum += x[i] * x[i];
        product_sum += grad[i] * x[i];
      }
    }
    const float rstd =
        scalar::ComputeRstd(WarpAllReduce(square_sum) / rotary.head_dim, norm.epsilon);
    const float mean_product = WarpAllReduce(product_sum) * rstd / rotary.head_dim;
    if (first_column == 0) rstds[index] = rstd;
    for (int column = first_column; column < rotary.head_dim; column += column_stride) {
      const auto standardized = LoadInput<kWidth>(position, column) * rstd;
      auto grad = load_standardized_grad(column);
      for (int i = 0; i < kWidth; ++i) {
        grad[i] = scalar::ComputeStandardizeGrad(grad[i], standardized[i], 0, mean_product, rstd);
      }
      Store(grad, x_grad, position.offset + column, rotary.type);
    }
    CopyTrailingColumns<kWidth>(rotary, position, first_column, column_stride, out_grad, x_grad);
  }
};

// The column sums of a matrix with one row per head: the query weight's gradient, then the key's.
struct WeightGradFunctor : QkNormBackward {
  static constexpr int kSumCount = 2;

  template <int kWidth>
  __device__ void Apply(int64_t index, int64_t column, PackedVector<kWidth>* sums) const {
    const HeadPosition position(forward.rotary, index);
    const auto standardized = LoadInput<kWidth>(position, column) * rstds[index];
    const auto grad = LoadNormedGrad<kWidth>(position, column);
    const bool is_query = position.head < forward.query_head_count;
    for (int i = 0; i < kWidth; ++i) {
      sums[0][i] += is_query ? grad[i] * standardized[i] : 0.0F;
      sums[1][i] += is_query ? 0.0F : grad[i] * standardized[i];
    }
  }
};

bool CanVectorize(const QkNormForwardArgs& args) {
  return CanVectorizeRotary(args.rotary) &&
         IsVectorizable(args.query_norm.weight, args.query_norm.weight_stride, args.key_norm.weight,
                        args.key_norm.weight_stride);
}

}  // namespace

void RunKernel(const CudaContext& context, const QkNormForwardArgs& args) {
  LaunchWarpPerRow(context, args.rotary.row_count * args.rotary.head_count, CanVectorize(args),
                   QkNormForwardFunctor{args});
}

void RunKernel(const CudaContext& context, const QkNormBackwardArgs& args) {
  const RotaryArgs& rotary = args.forward.rotary;
  const int64_t total_head_count = rotary.row_count * rotary.head_count;
  const bool is_vectorized =
      CanVectorize(args.forward) && IsVectorizable(args.out_grad, args.x_grad);
  const QkNormBackward backward = {args, AllocateWorkspace<float>(context, total_head_count)};
  LaunchWarpPerRow(context, total_head_count, is_vectorized, InputGradFunctor{backward});
  const ColumnTotals totals = {{args.query_weight_grad, args.key_weight_grad}};
  if (totals.IsEmpty()) return;
  LaunchElementwiseWithColumnSums(context, total_head_count, rotary.head_dim, is_vectorized,
                                  WeightGradFunctor{backward}, totals);
}

}  // namespace baton::raw
