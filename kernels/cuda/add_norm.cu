#include "kernels/cuda/add_norm.cuh"
#include "kernels/raw/row_groups.h"

namespace baton::raw {
namespace {

template <int kWidth>
struct SumSlice {
  SlicePosition<kWidth> position;
  Slice values;
};

// A norm's statistics need the sum, so a row with several tiles recomputes it for the other tiles.
// args.sum may alias an input only if args.weight is null.
template <int kWidth, DataType kSublayerType>
__global__ void __launch_bounds__(kMaxSliceThreads, 2) ForwardKernel(AddNormForwardArgs args) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const auto load_parameter = [&](const SlicePosition<kWidth>& position, const float* vectors,
                                  int64_t stride) {
    return position.LoadFromVector(GetGroupVector(vectors, stride, args.rows_per_group, row));
  };
  const auto compute_sum = [&](int tile) {
    const SlicePosition<kWidth> position(row, tile, args.row_count, args.hidden_size);
    const auto residual = position.LoadFromMatrix(args.residual);
    const auto output = position.template LoadFromMatrix<kSublayerType>(args.sublayer_output);
    const int64_t row_seed = LoadRowSeed(args.dropout, row, args.row_count);
    const Slice bias = load_parameter(position, args.sublayer_bias, args.sublayer_bias_stride);
    const Slice addend =
        ApplySliceDropout(output.Decode() + bias, position, args.dropout, row_seed);
    return SumSlice<kWidth>{position, residual.Decode() + addend};
  };
  const SumSlice<kWidth> sum = compute_sum(blockIdx.y);
  sum.position.StoreToMatrix(sum.values, args.sum);
  if (args.weight == nullptr) return;

  // Returns the row's mean of transform(element).
  const auto compute_mean = [&](const auto& transform) {
    const auto get_terms = [&](const SumSlice<kWidth>& slice) {
      PackedVector<1> total = {};
#pragma unroll
      for (int i = 0; i < kSliceSize; ++i) {
        if (slice.position.IsInside(i)) total[0] += transform(slice.values[i]);
      }
      return total;
    };
    return SumOverRow(sum, compute_sum, get_terms)[0] / args.hidden_size;
  };
  const float mean = args.is_rms_norm ? 0.0F : compute_mean([](float x) { return x; });
  const float variance = compute_mean([&](float x) { return (x - mean) * (x - mean); });
  const Slice weight =
      load_parameter(sum.position, args.weight, args.weight_stride) + args.weight_offset;
  const Slice bias = load_parameter(sum.position, args.bias, args.bias_stride);
  const float rstd = scalar::ComputeRstd(variance, args.epsilon);
  if (args.standardized != nullptr && row < args.row_count && sum.position.GetColumn(0) == 0) {
    args.rstd[row] = rstd;
  }
  Slice x;
  for (int i = 0; i < kSliceSize; ++i) x[i] = scalar::Standardize(sum.values[i], mean, rstd);
  sum.position.StoreToMatrix(x, args.standardized, args.normed_type);
  for (int i = 0; i < kSliceSize; ++i) x[i] = x[i] * weight[i] + bias[i];
  sum.position.StoreToMatrix(x, args.normed, args.normed_type);
}

}  // namespace

void RunKernel(const CudaContext& context, const AddNormForwardArgs& given_args) {
  // The kernel treats a null pointer as zeros, so clear the fields that are declared unused.
  AddNormForwardArgs args = given_args;
  if (args.sublayer_output == nullptr) args.sublayer_bias = nullptr;
  const bool is_vectorized =
      IsVectorizable(args.hidden_size, args.residual, args.sublayer_output, args.sublayer_bias,
                     args.sum, args.weight, args.bias, args.normed, args.standardized,
                     args.sublayer_bias_stride, args.weight_stride, args.bias_stride);
  const auto kernel = SelectKernel(is_vectorized, args.sublayer_type,
                                   []<int kWidth, DataType kType>(KernelVariant<kWidth, kType>) {
                                     return &ForwardKernel<kWidth, kType>;
                                   });
  const SliceGrid grid(args.row_count, args.hidden_size, kThreadsPerBlock);
  EnqueueKernel(context, kernel, grid.blocks, grid.threads, args);
}

}  // namespace baton::raw
