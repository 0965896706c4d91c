#include "kernels/cuda/column_sums.cuh"

namespace baton::raw {
namespace {

// Each block of kWarpSize x kWarpSize threads reduces kWarpSize columns of sum blockIdx.y.
__global__ void __launch_bounds__(kWarpSize* kWarpSize)
    AddPartialSumsKernel(const float* partial_sums, int64_t row_block_count, int64_t column_count,
                         ColumnTotals totals) {
  float* vector = totals.vectors[blockIdx.y];
  if (vector == nullptr) return;
  const int64_t column = MatrixGrid::GetVectorIndex();
  float sum = 0;
  if (column < column_count) {
    for (int64_t row_block = threadIdx.y; row_block < row_block_count; row_block += kWarpSize) {
      sum += partial_sums[(blockIdx.y * row_block_count + row_block) * column_count + column];
    }
  }
  __shared__ float shared[kWarpSize][kWarpSize];
  shared[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y == 0 && column < column_count) {
    for (int y = 1; y < kWarpSize; ++y) sum += shared[y][threadIdx.x];
    vector[column] += sum;
  }
}

struct ColumnSumFunctor : ColumnSumArgs {
  static constexpr int kSumCount = 1;

  template <int kWidth>
  __device__ void Apply(int64_t row, int64_t column, PackedVector<kWidth>* terms) const {
    terms[0] = terms[0] + Load<kWidth>(x, row * column_count + column, type);
  }
};

}  // namespace

void AddPartialSums(const CudaContext& context, const float* partial_sums, int sum_count,
                    int64_t row_block_count, int64_t column_count, const ColumnTotals& totals) {
  EnqueueKernel(context, AddPartialSumsKernel, dim3(CeilDiv(column_count, kWarpSize), sum_count),
                dim3(kWarpSize, kWarpSize), partial_sums, row_block_count, column_count, totals);
}

void RunKernel(const CudaContext& context, const ColumnSumArgs& args) {
  LaunchElementwiseWithColumnSums(context, args.row_count, args.column_count,
                                  IsVectorizable(args.column_count, args.x), ColumnSumFunctor{args},
                                  {{args.sums}});
}

}  // namespace baton::raw
