#include "kernels/cuda/add_norm.cuh"
#include "kernels/cuda/column_sums.cuh"

namespace baton::raw {
namespace {

// The indices of the backward pass's column sums, and of its row sums.
enum { kWeightGrad, kBiasGrad, kSublayerBiasGrad, kColumnSumCount };
enum { kGradSum, kProductSum, kRowSumCount };

// What a thread of the backward pass loads for one row; all zero if the row is outside the matrix.
template <int kWidth, DataType kNormedType>
struct BackwardInputs {
  __device__ BackwardInputs(const AddNormBackwardArgs& args, int64_t row) {
    const SlicePosition<kWidth> position(row, blockIdx.y, args.row_count, args.hidden_size);
    normed_grad = position.template LoadFromMatrix<kNormedType>(args.normed_grad);
    standardized = position.template LoadFromMatrix<kNormedType>(args.standardized);
    sum_grad = position.LoadFromMatrix(args.sum_grad).Decode();
    rstd = args.rstd != nullptr && row < args.row_count ? args.rstd[row] : 0.0F;
    row_seed = LoadRowSeed(args.dropout, row, args.row_count);
  }

  EncodedSlice<kWidth, kNormedType> normed_grad, standardized;
  Slice sum_grad;
  float rstd;
  int64_t row_seed;
};

struct NormSlices {
  Slice grad, standardized, weight;
};

// Adds the gradient that passes through the norm of `row` to `total`. All threads of the block must
// call this.
template <int kWidth, DataType kNormedType>
__device__ void AccumulateNormGrad(const AddNormBackwardArgs& args, int64_t row,
                                   const NormSlices& norm, float rstd, Slice& total) {
  const auto load_slices = [&](int tile) {
    const SlicePosition<kWidth> position(row, tile, args.row_count, args.hidden_size);
    return NormSlices{position.template LoadFromMatrix<kNormedType>(args.normed_grad).Decode(),
                      position.template LoadFromMatrix<kNormedType>(args.standardized).Decode(),
                      position.LoadFromVector(args.weight) + args.weight_offset};
  };
  const auto row_sums = SumOverRow(norm, load_slices, [](const NormSlices& slices) {
    PackedVector<kRowSumCount> terms = {};
    for (int i = 0; i < kSliceSize; ++i) {
      terms[kGradSum] += slices.grad[i] * slices.weight[i];
      terms[kProductSum] += slices.grad[i] * slices.weight[i] * slices.standardized[i];
    }
    return terms;
  });
  const float mean_grad = args.is_rms_norm ? 0.0F : row_sums[kGradSum] / args.hidden_size;
  const float mean_product = row_sums[kProductSum] / args.hidden_size;
  for (int i = 0; i < kSliceSize; ++i) {
    total[i] += scalar::ComputeStandardizeGrad(norm.grad[i] * norm.weight[i], norm.standardized[i],
                                               mean_grad, mean_product, rstd);
  }
}

// A grid-stride loop over the rows, which loads the next row while it processes the current one.
// `partial_sums` is null or [kColumnSumCount, gridDim.x, hidden_size].
template <int kWidth, DataType kNormedType>
__global__ void __launch_bounds__(kMaxSliceThreads, 1)
    BackwardKernel(AddNormBackwardArgs args, float* partial_sums) {
  const Slice weight =
      SlicePosition<kWidth>(0, blockIdx.y, 1, args.hidden_size).LoadFromVector(args.weight) +
      args.weight_offset;
  Slice sums[kColumnSumCount] = {};
  const int64_t row_stride = int64_t{gridDim.x} * blockDim.y;
  int64_t block_row = int64_t{blockIdx.x} * blockDim.y;
  BackwardInputs<kWidth, kNormedType> next(args, block_row + threadIdx.y);
  // The condition is independent of the thread, because the loop contains barriers.
  for (; block_row < args.row_count; block_row += row_stride) {
    const int64_t row = block_row + threadIdx.y;
    const auto inputs = next;
    next = {args, row + row_stride};
    Slice total = inputs.sum_grad;
    if (args.normed_grad != nullptr) {
      const NormSlices norm = {inputs.normed_grad.Decode(), inputs.standardized.Decode(), weight};
      for (int i = 0; i < kSliceSize; ++i) {
        sums[kWeightGrad][i] += norm.grad[i] * norm.standardized[i];
        sums[kBiasGrad][i] += norm.grad[i];
      }
      AccumulateNormGrad<kWidth, kNormedType>(args, row, norm, inputs.rstd, total);
    }
    const SlicePosition<kWidth> position(row, blockIdx.y, args.row_count, args.hidden_size);
    position.StoreToMatrix(total, args.residual_grad);
    if (args.sublayer_grad != nullptr) {
      total = ApplySliceDropout(total, position, args.dropout, inputs.row_seed);
      position.StoreToMatrix(total, args.sublayer_grad, args.sublayer_type);
      sums[kSublayerBiasGrad] = sums[kSublayerBiasGrad] + total;
    }
  }
  if (partial_sums == nullptr) return;
#pragma unroll
  for (int sum_index = 0; sum_index < kColumnSumCount; ++sum_index) {
    const Slice total = SumOverBlockRows<kMaxSliceThreads>(sums[sum_index]);
    if (threadIdx.y != 0) continue;
    SlicePosition<kWidth>(sum_index * gridDim.x + blockIdx.x, blockIdx.y,
                          kColumnSumCount * gridDim.x, args.hidden_size)
        .StoreToMatrix(total, partial_sums);
  }
}

}  // namespace

void RunKernel(const CudaContext& context, const AddNormBackwardArgs& given_args) {
  // The kernel treats a null pointer as zeros, so clear the fields that are declared unused.
  AddNormBackwardArgs args = given_args;
  if (args.normed_grad == nullptr) {
    args.standardized = args.rstd = args.weight = args.weight_grad = args.bias_grad = nullptr;
  }
  const bool is_vectorized =
      IsVectorizable(args.hidden_size, args.sum_grad, args.normed_grad, args.standardized,
                     args.weight, args.residual_grad, args.sublayer_grad);
  const auto kernel = SelectKernel(is_vectorized, args.normed_type,
                                   []<int kWidth, DataType kType>(KernelVariant<kWidth, kType>) {
                                     return &BackwardKernel<kWidth, kType>;
                                   });
  SliceGrid grid(args.row_count, args.hidden_size, kMaxSliceThreads);
  grid.blocks.x = std::clamp<int64_t>(GetResidentBlockCount(kernel, grid.threads) / grid.blocks.y,
                                      1, grid.blocks.x);
  const ColumnTotals totals = {{args.weight_grad, args.bias_grad, args.sublayer_bias_grad}};
  float* partial_sums =
      totals.IsEmpty()
          ? nullptr
          : AllocateWorkspace<float>(context, kColumnSumCount * grid.blocks.x * args.hidden_size);
  EnqueueKernel(context, kernel, grid.blocks, grid.threads, args, partial_sums);
  if (partial_sums != nullptr) {
    AddPartialSums(context, partial_sums, kColumnSumCount, grid.blocks.x, args.hidden_size, totals);
  }
}

}  // namespace baton::raw
