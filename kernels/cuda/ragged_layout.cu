#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/raw/ragged_layout.h"

namespace baton::raw {
namespace {

__global__ void RaggedLayoutKernel(RaggedLayoutArgs args) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index == 0 && args.dropout.row_seeds != nullptr) {
    const DropoutSeed seed = args.dropout.GetRowSeed(0);
    *args.dropout_seed = static_cast<int64_t>(uint64_t{seed.high} << 32 | seed.low);
    *args.dropout_offset = 0;
  }
  if (index >= args.entry_count) return;
  const RaggedEntry entry = FindRaggedEntry(args.sequences, index);
  args.query_counts[index] = entry.query_count;
  args.key_counts[index] = entry.key_count;
  args.q_offsets[index] = entry.first_query_row * args.q_row_stride;
  args.kv_offsets[index] = entry.first_key_row * args.kv_row_stride;
  args.out_offsets[index] = entry.first_query_row * args.out_row_stride;
}

// blockIdx.x is the sequence, and each warp writes one row at a time.
__global__ void ZeroUnusedKeyGradsKernel(ZeroUnusedKeyGradsArgs args) {
  constexpr int kElementsPerStore = 8;  // bf16 elements in a uint4.
  const int32_t* query_offsets = args.sequences.query_offsets + blockIdx.x;
  const int32_t* key_offsets = args.sequences.key_offsets + blockIdx.x;
  if (query_offsets[1] > query_offsets[0]) return;
  for (int64_t row = key_offsets[0] + blockIdx.y * blockDim.y + threadIdx.y; row < key_offsets[1];
       row += gridDim.y * blockDim.y) {
    for (int64_t column = threadIdx.x * kElementsPerStore; column < args.column_count;
         column += blockDim.x * kElementsPerStore) {
      const int64_t index = (row * args.row_stride + column) / kElementsPerStore;
      static_cast<uint4*>(args.k_grad)[index] = uint4{};
      static_cast<uint4*>(args.v_grad)[index] = uint4{};
    }
  }
}

}  // namespace

void RunKernel(const CudaContext& context, const RaggedLayoutArgs& args) {
  EnqueueKernel(context, RaggedLayoutKernel, args.entry_count / kThreadsPerBlock + 1,
                kThreadsPerBlock, args);
}

void RunKernel(const CudaContext& context, const ZeroUnusedKeyGradsArgs& args) {
  constexpr int kBlocksPerSequence = 8;
  EnqueueKernel(context, ZeroUnusedKeyGradsKernel,
                dim3(args.sequences.sequence_count, kBlocksPerSequence),
                dim3(kWarpSize, kThreadsPerBlock / kWarpSize), args);
}

}  // namespace baton::raw
