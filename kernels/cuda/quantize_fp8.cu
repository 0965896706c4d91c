// Quantization to fp8 in two passes over the matrix: its absolute maximum, and then the cast, which
// writes both layouts from one read.
#include <cuda_fp8.h>

#include "kernels/cuda/launch.cuh"
#include "kernels/raw/fp8_args.h"

namespace baton::raw {
namespace {

constexpr int kMaxPartialCount = 2 * kThreadsPerBlock;

// A thread casts a tile of 16 x 8 elements and transposes it in registers. A warp's 4 x 8 tiles
// form a square, so it loads 128 and stores 64 contiguous bytes per line in both layouts. A block's
// warps are side by side.
constexpr int kTileRows = kFp8Alignment;
constexpr int kTileColumns = 8;
constexpr int kTilesPerWarpRow = 8;
constexpr int kWarpSide = kTilesPerWarpRow * kTileColumns;
constexpr int kBlockColumns = kWarpSide * (kThreadsPerBlock / kWarpSize);

struct Maximum {
  __device__ float operator()(float x, float y) const { return fmaxf(x, y); }
};

// Writes one maximum of |x| per block. NaN counts as infinity.
__global__ void __launch_bounds__(kThreadsPerBlock)
    PartialMaxAbsKernel(const uint4* __restrict__ x, int64_t vector_count, float* partial_maxima) {
  // Without their signs, bf16 values have the order of their bits, and NaN is above infinity.
  constexpr uint32_t kMagnitudeMask = 0x7fff7fff;
  uint32_t pair = 0;
#pragma unroll 4
  for (int64_t i = int64_t{blockIdx.x} * kThreadsPerBlock + threadIdx.x; i < vector_count;
       i += int64_t{gridDim.x} * kThreadsPerBlock) {
    const uint4 vector = x[i];
    pair = __vmaxu2(pair, __vmaxu2(vector.x & kMagnitudeMask, vector.y & kMagnitudeMask));
    pair = __vmaxu2(pair, __vmaxu2(vector.z & kMagnitudeMask, vector.w & kMagnitudeMask));
  }
  const uint32_t bits = min(max(pair << 16, pair & 0xffff0000), 0x7f800000U);
  const float maximum = BlockAllReduce(__uint_as_float(bits), Maximum());
  if (threadIdx.x == 0) partial_maxima[blockIdx.x] = maximum;
}

// Converts four bf16 values, two per word, to four fp8 values in one word.
template <__nv_fp8_interpretation_t kFormat>
__device__ uint32_t CastFourValues(uint32_t low_pair, uint32_t high_pair, float multiplier) {
  const auto cast_pair = [&](uint32_t pair) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2(make_float2(__uint_as_float(pair << 16) * multiplier,
                                                __uint_as_float(pair & 0xffff0000) * multiplier),
                                    __NV_SATFINITE, kFormat);
  };
  return cast_pair(low_pair) | cast_pair(high_pair) << 16;
}

// Returns byte `byte_index` of each of words[0 .. 3], in one word.
__device__ uint32_t GatherBytes(const uint32_t* words, int byte_index) {
  const uint32_t selector = byte_index | (byte_index + 4) << 4;
  return __byte_perm(__byte_perm(words[0], words[1], selector),
                     __byte_perm(words[2], words[3], selector), 0x5410);
}

template <__nv_fp8_interpretation_t kFormat>
__global__ void __launch_bounds__(kThreadsPerBlock)
    CastKernel(QuantizeFp8Args args, const float* partial_maxima, int partial_count) {
  const int lane = threadIdx.x % kWarpSize;
  const int64_t first_row = int64_t{blockIdx.x} * kWarpSide + lane / kTilesPerWarpRow * kTileRows;
  const int64_t column = int64_t{blockIdx.y} * kBlockColumns + threadIdx.x / kWarpSize * kWarpSide +
                         lane % kTilesPerWarpRow * kTileColumns;
  const int64_t first_index = first_row * args.column_count + column;
  const int64_t valid_row_count = column < args.column_count ? args.row_count - first_row : 0;

  // These loads are in flight while the block reduces the maximum.
  uint4 tile[kTileRows];
#pragma unroll
  for (int row = 0; row < kTileRows; ++row) {
    tile[row] = row < valid_row_count
                    ? static_cast<const uint4*>(args.x)[(first_index + row * args.column_count) / 8]
                    : uint4{};
  }
  float maximum = 0;
  for (int i = threadIdx.x; i < partial_count; i += kThreadsPerBlock) {
    maximum = fmaxf(maximum, partial_maxima[i]);
  }
  maximum = BlockAllReduce(maximum, Maximum());
  const float scale = __uint_as_float(GetFp8ScaleBits(__float_as_uint(maximum), args.format));
  if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) *args.scale = scale;
  if (valid_row_count <= 0) return;

  const float multiplier = 1 / scale;  // Exact, because `scale` is a power of two.
  uint32_t words[2][kTileRows];        // The tile's columns 0 to 3, and 4 to 7.
#pragma unroll
  for (int row = 0; row < kTileRows; ++row) {
    words[0][row] = CastFourValues<kFormat>(tile[row].x, tile[row].y, multiplier);
    words[1][row] = CastFourValues<kFormat>(tile[row].z, tile[row].w, multiplier);
    if (args.values != nullptr && row < valid_row_count) {
      *reinterpret_cast<uint2*>(args.values + first_index + row * args.column_count) =
          make_uint2(words[0][row], words[1][row]);
    }
  }
  if (args.transposed == nullptr) return;
  const int64_t padded_row_count = PadToFp8Alignment(args.row_count);
#pragma unroll
  for (int i = 0; i < kTileColumns; ++i) {
    const uint32_t* half = words[i / 4];
    *reinterpret_cast<uint4*>(args.transposed + (column + i) * padded_row_count + first_row) =
        make_uint4(GatherBytes(half, i % 4), GatherBytes(half + 4, i % 4),
                   GatherBytes(half + 8, i % 4), GatherBytes(half + 12, i % 4));
  }
}

}  // namespace

void RunKernel(const CudaContext& context, const QuantizeFp8Args& args) {
  const int64_t vector_count = args.row_count * args.column_count / kTileColumns;
  const int partial_count =
      std::min<int64_t>(CeilDiv(vector_count, kThreadsPerBlock), kMaxPartialCount);
  float* partial_maxima = AllocateWorkspace<float>(context, partial_count);
  EnqueueKernel(context, PartialMaxAbsKernel, partial_count, kThreadsPerBlock,
                static_cast<const uint4*>(args.x), vector_count, partial_maxima);
  EnqueueKernel(context,
                args.format == Fp8Format::kE4M3 ? CastKernel<__NV_E4M3> : CastKernel<__NV_E5M2>,
                dim3(CeilDiv(args.row_count, kWarpSide), CeilDiv(args.column_count, kBlockColumns)),
                kThreadsPerBlock, args, partial_maxima, partial_count);
}

}  // namespace baton::raw
