#include "kernels/cuda/launch.cuh"
#include "kernels/raw/associative_memory_args.h"
#include "kernels/raw/row_groups.h"

// The row kernels, instantiated for a warp in which each thread is one lane.
namespace baton::scalar {
namespace {

#define BATON_ROW_FUNCTION __device__ __forceinline__
#define BATON_LAMBDA

struct OneLane {};

template <typename Body>
BATON_ROW_FUNCTION void ForEachVector(int size, const Body& body) {
  for (int index = threadIdx.x; index < size; index += raw::kWarpSize) body(index, OneLane());
}

BATON_ROW_FUNCTION float LoadElements(const void* array, int64_t index, OneLane,
                                      raw::DataType type = raw::DataType::kFloat32) {
  return type == raw::DataType::kFloat32
             ? static_cast<const float*>(array)[index]
             : __bfloat162float(static_cast<const __nv_bfloat16*>(array)[index]);
}

BATON_ROW_FUNCTION void StoreElements(float x, void* array, int64_t index, OneLane,
                                      raw::DataType type = raw::DataType::kFloat32) {
  if (type == raw::DataType::kFloat32) {
    static_cast<float*>(array)[index] = x;
  } else {
    static_cast<__nv_bfloat16*>(array)[index] = __float2bfloat16_rn(x);
  }
}

BATON_ROW_FUNCTION float SumLanes(float x) { return raw::WarpAllReduce(x); }
BATON_ROW_FUNCTION void SynchronizeLanes() { __syncwarp(); }

#include "kernels/raw/dpfp_row.h"
// Depends on the previous file.
#include "kernels/raw/associative_memory_rows.h"

// One warp per row, with its scratch memory in dynamic shared memory.
template <typename Args>
__global__ void __launch_bounds__(raw::kThreadsPerBlock) RowKernel(Args args) {
  extern __shared__ float scratch[];
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row < args.map.row_count) {
    ProcessRow(args, row, scratch + threadIdx.y * args.map.GetScratchSize());
  }
}

}  // namespace
}  // namespace baton::scalar

namespace baton::raw {
namespace {

template <typename Args>
void LaunchRowKernel(const CudaContext& context, const Args& args) {
  constexpr int64_t kMaxSharedBytes = 48 << 10;
  const int64_t scratch_bytes = args.map.GetScratchSize() * sizeof(float);
  const dim3 threads(
      kWarpSize, std::min<int64_t>(kThreadsPerBlock / kWarpSize, kMaxSharedBytes / scratch_bytes));
  const dim3 blocks(CeilDiv(args.map.row_count, threads.y));
  scalar::RowKernel<<<blocks, threads, threads.y * scratch_bytes, GetStream(context)>>>(args);
  CheckCuda(cudaGetLastError());
}

// A thread updates one vector of a tile: kDpfpExpansion rows of a matrix, so that a sample has
// key_dim tiles. The tile's first threads also update its elements of the key sum.
struct StateUpdateFunctor : StateUpdateArgs {
  template <int kWidth>
  __device__ void Apply(int64_t tile, int64_t column) const {
    const int64_t sample = tile / key_dim;
    const int64_t first_feature = tile % key_dim * kDpfpExpansion;
    PackedVector<kWidth> sums[kDpfpExpansion] = {};
#pragma unroll 4
    for (int64_t row = sample * rows_per_sample; row < (sample + 1) * rows_per_sample; ++row) {
      const auto value = Load<kWidth>(values, row * value_stride + column);
      const float* row_features = features + row * kDpfpExpansion * key_dim + first_feature;
#pragma unroll
      for (int i = 0; i < kDpfpExpansion; ++i) {
        const float factor = row_features[i] * value_scales[row];
        for (int lane = 0; lane < kWidth; ++lane) sums[i][lane] += factor * value[lane];
      }
    }
    // All loads precede the stores, which the compiler must assume to alias them.
    const int64_t index = tile * kDpfpExpansion * hidden_size + column;
#pragma unroll
    for (int i = 0; i < kDpfpExpansion; ++i) {
      sums[i] = sums[i] + Load<kWidth>(matrix, index + i * hidden_size);
    }
#pragma unroll
    for (int i = 0; i < kDpfpExpansion; ++i) Store(sums[i], next_matrix, index + i * hidden_size);
    for (int64_t i = column / kWidth; i < kDpfpExpansion; i += hidden_size / kWidth) {
      UpdateKeySum(sample, first_feature + i);
    }
  }
};

}  // namespace

void RunKernel(const CudaContext& context, const ReadFeaturesForwardArgs& args) {
  LaunchRowKernel(context, args);
}

void RunKernel(const CudaContext& context, const ReadFeaturesBackwardArgs& args) {
  LaunchRowKernel(context, args);
}

void RunKernel(const CudaContext& context, const WriteFeaturesForwardArgs& args) {
  LaunchRowKernel(context, args);
}

void RunKernel(const CudaContext& context, const WriteFeaturesBackwardArgs& args) {
  LaunchRowKernel(context, args);
}

void RunKernel(const CudaContext& context, const StateUpdateArgs& args) {
  LaunchElementwise(context, args.batch_size * args.key_dim, args.hidden_size,
                    IsVectorizable(args.hidden_size, args.value_stride, args.values, args.matrix,
                                   args.next_matrix),
                    StateUpdateFunctor{args});
}

}  // namespace baton::raw
