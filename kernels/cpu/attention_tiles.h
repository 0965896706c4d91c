// The small GEMMs inside attention, and the packing of their operands. Compiled once per
// instruction set.
//
// Operands consist of 32-bit words, typed as float. A word holds one fp32 value, or two bf16 values
// that are adjacent along the GEMM's reduction dimension ("depth"), as the dot-product instructions
// require. For a bf16 head x [row, column]:
//
//   PackRows        word [r][w] = (x[r][2w], x[r][2w + 1])    left operand, depth = head_dim
//   PackTransposed  word [w][r] = (x[r][2w], x[r][2w + 1])    right operand, depth = head_dim
//   PackRowPairs    word [p][c] = (x[2p][c], x[2p + 1][c])    right operand, depth = rows
//   PackColumns     word [c][p] = (x[2p][c], x[2p + 1][c])    left operand, depth = rows
#if defined(BATON_KERNELS_CPU_ATTENTION_TILES_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_ATTENTION_TILES_H_
#undef BATON_KERNELS_CPU_ATTENTION_TILES_H_
#else
#define BATON_KERNELS_CPU_ATTENTION_TILES_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {

template <typename T>
inline constexpr int64_t kElementsPerWord = std::is_same_v<T, float> ? 1 : 2;

// The row count of a tile GEMM must be a multiple of this. It divides kLanes.
inline constexpr int64_t kRowMultiple = std::min<int64_t>(kLanes, 8);

// Returns sums + a * b per lane; for bf16, a * b is the dot product of the two pairs.
template <typename T>
HWY_INLINE Real MultiplyAccumulate(Real a, Real b, Real sums) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::MulAdd(a, b, sums);
  } else {
    const hn::Repartition<Bf16, RealTag> pair_tag;
#if HWY_NATIVE_DOT_BF16
    Real unused = Broadcast(0.0F);
    return hn::ReorderWidenMulAccumulate(RealTag(), hn::BitCast(pair_tag, a),
                                         hn::BitCast(pair_tag, b), sums, unused);
#else
    sums = hn::MulEvenAdd(RealTag(), hn::BitCast(pair_tag, a), hn::BitCast(pair_tag, b), sums);
    return hn::MulOddAdd(RealTag(), hn::BitCast(pair_tag, a), hn::BitCast(pair_tag, b), sums);
#endif
  }
}

// c [row_count, n] = a [row_count, depth] @ b [depth, n], or c += a @ b, where n = vector_count *
// kLanes. `depth` and all strides are in words. The words of `a` are broadcast one at a time, so it
// may be row-major or column-major.
struct TileGemmArgs {
  int64_t row_count, vector_count, depth;
  const float* a;
  int64_t a_row_stride, a_depth_stride;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool accumulate;
};

// Computes kVectorCount * kLanes columns of c from `column` on, in tiles of kRowCount rows whose
// accumulators stay in registers.
template <typename T, int kVectorCount>
HWY_NOINLINE void RunMicroKernel(const TileGemmArgs& args, int64_t column) {
  constexpr int kRowCount =
      kVectorCount * kRowMultiple <= HWY_REGISTERS * 3 / 4 ? kRowMultiple : kRowMultiple / 2;
  const TileGemmArgs local_args = args;  // Vector stores may alias any memory except a local copy.
  for (int64_t row = 0; row < local_args.row_count; row += kRowCount) {
    const float* a = local_args.a + row * local_args.a_row_stride;
    const float* b = local_args.b + column;
    float* c = local_args.c + row * local_args.c_stride + column;
    Real sums[kRowCount][kVectorCount];
    HWY_UNROLL(32)
    for (int i = 0; i < kRowCount * kVectorCount; ++i) {
      sums[i / kVectorCount][i % kVectorCount] = Broadcast(0.0F);
    }
    int64_t remaining_depth = local_args.depth;
    do {
      Real b_vectors[kVectorCount];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectorCount; ++v) b_vectors[v] = Load(b + v * kLanes);
      HWY_UNROLL(8)
      for (int r = 0; r < kRowCount; ++r) {
        const Real a_broadcast = Broadcast(a[r * local_args.a_row_stride]);
        HWY_UNROLL(4)
        for (int v = 0; v < kVectorCount; ++v) {
          sums[r][v] = MultiplyAccumulate<T>(a_broadcast, b_vectors[v], sums[r][v]);
        }
      }
      a += local_args.a_depth_stride;
      b += local_args.b_stride;
    } while (--remaining_depth > 0);
    HWY_UNROLL(8)
    for (int r = 0; r < kRowCount; ++r, c += local_args.c_stride) {
      HWY_UNROLL(4)
      for (int v = 0; v < kVectorCount; ++v) {
        Store(local_args.accumulate ? sums[r][v] + Load(c + v * kLanes) : sums[r][v],
              c + v * kLanes);
      }
    }
  }
}

// Computes the columns of c from the vector with index `vector` on: with the widest micro-kernel
// first, and the remainder with narrower ones.
template <typename T, int kVectorCount = HWY_REGISTERS / 8>
HWY_INLINE void RunTileGemm(const TileGemmArgs& args, int64_t vector = 0) {
  for (; vector + kVectorCount <= args.vector_count; vector += kVectorCount) {
    RunMicroKernel<T, kVectorCount>(args, vector * kLanes);
  }
  if constexpr (kVectorCount > 1) RunTileGemm<T, kVectorCount - 1>(args, vector);
}

// Stores two adjacent rows of an operand whose depth is the row dimension: as two rows of words,
// `stride` apart, for fp32, and as one row of interleaved pairs for bf16.
template <typename T>
HWY_INLINE void StoreRowPair(Real first, Real second, float* destination, int64_t stride) {
  if constexpr (std::is_same_v<T, float>) {
    Store(first, destination);
    Store(second, destination + stride);
  } else {
    const Bits rounding_bias = BroadcastBits(0x8000);
    const Bits low = ShiftBitsRight<16>(hn::BitCast(BitsTag(), first) + rounding_bias);
    const Bits high = hn::BitCast(BitsTag(), second) + rounding_bias;
    Store(hn::BitCast(RealTag(), hn::OrAnd(low, high, BroadcastBits(0xffff0000))), destination);
  }
}

// Stores kLanes elements of an operand whose depth is the column dimension.
template <typename T>
HWY_INLINE void StoreWords(Real x, float* destination) {
  if constexpr (std::is_same_v<T, float>) {
    Store(x, destination);
  } else {
    const hn::Half<RealTag> word_tag;
    hn::StoreU(hn::BitCast(word_tag, hn::DemoteTo(Bf16Tag(), x)), word_tag, destination);
  }
}

// A view [row_count, head_dim] of one head of one sequence in the caller's memory. Loads outside
// these bounds return zero.
template <typename T>
struct HeadView {
  T* data;
  int64_t row_count, head_dim, row_stride;

  int64_t word_count() const { return hwy::DivCeil(head_dim, kElementsPerWord<T>); }
  int64_t padded_word_count() const { return hwy::RoundUpTo(word_count(), kLanes); }
  int64_t padded_head_dim() const { return hwy::RoundUpTo(head_dim, kLanes); }
  bool HasRow(int64_t row) const {
    return static_cast<uint64_t>(row) < static_cast<uint64_t>(row_count);
  }

  HWY_INLINE Real LoadElements(int64_t row, int64_t column) const {
    return HasRow(row) ? Load(data + row * row_stride + column, head_dim - column)
                       : Broadcast(0.0F);
  }
  HWY_INLINE Real LoadWords(int64_t row, int64_t word) const {
    if (!HasRow(row)) return Broadcast(0.0F);
    const int64_t column = word * kElementsPerWord<T>;
    return hn::BitCast(RealTag(), hn::LoadN(hn::Repartition<T, RealTag>(),
                                            data + row * row_stride + column, head_dim - column));
  }
  // Stores factor * source [head_dim] in `row`.
  HWY_INLINE void StoreRow(int64_t row, const float* source, float factor) const {
    T* destination = data + row * row_stride;
    ForEachVector(head_dim, [&](int64_t column, auto lane_count) BATON_LAMBDA {
      Store(Load(source + column) * Broadcast(factor), destination + column, lane_count);
    });
  }
};

// Packs the first `row_count` rows as [row_count, padded_word_count]: a left operand whose depth is
// head_dim.
template <typename T>
void PackRows(const HeadView<T> head, int64_t row_count, float* destination) {
  for (int64_t row = 0; row < row_count; ++row) {
    for (int64_t word = 0; word < head.word_count(); word += kLanes, destination += kLanes) {
      Store(head.LoadWords(row, word), destination);
    }
  }
}

// Packs an even `row_count` of rows from `first_row` on as [row_count / kElementsPerWord,
// padded_head_dim]: a right operand whose depth is the row dimension.
template <typename T>
void PackRowPairs(const HeadView<T> head, int64_t first_row, int64_t row_count,
                  float* destination) {
  const int64_t stride = head.padded_head_dim();
  for (int64_t row = first_row; row < first_row + row_count;
       row += 2, destination += 2 / kElementsPerWord<T> * stride) {
    for (int64_t column = 0; column < stride; column += kLanes) {
      StoreRowPair<T>(head.LoadElements(row, column), head.LoadElements(row + 1, column),
                      destination + column, stride);
    }
  }
}

// Packs kLanes rows from `first_row` on as [padded_word_count, kLanes] with row stride `stride`: a
// right operand whose depth is head_dim.
template <typename T>
void PackTransposed(const HeadView<T> head, int64_t first_row, float* destination, int64_t stride) {
  for (int64_t word = 0; word < head.word_count(); word += kLanes) {
    Real tile[kLanes];
    HWY_UNROLL(16)
    for (int i = 0; i < kLanes; ++i) tile[i] = head.LoadWords(first_row + i, word);
    // log2(kLanes) perfect shuffles transpose a square tile.
    HWY_UNROLL(4)
    for (int pass = 1; pass < kLanes; pass *= 2) {
      Real shuffled[kLanes];
      HWY_UNROLL(8)
      for (int i = 0; i < kLanes / 2; ++i) {
        shuffled[2 * i] = hn::InterleaveWholeLower(RealTag(), tile[i], tile[i + kLanes / 2]);
        shuffled[2 * i + 1] = hn::InterleaveWholeUpper(RealTag(), tile[i], tile[i + kLanes / 2]);
      }
      HWY_UNROLL(16)
      for (int i = 0; i < kLanes; ++i) tile[i] = shuffled[i];
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kLanes; ++i, destination += stride) Store(tile[i], destination);
  }
}

// Packs kLanes words of rows from `first_row` on as [padded_head_dim, kLanes] with row stride
// `stride`: a row-major left operand whose depth is the row dimension.
template <typename T>
void PackColumns(const HeadView<T> head, int64_t first_row, float* destination, int64_t stride) {
  for (int64_t column = 0; column < head.head_dim; column += kLanes) {
    HWY_ALIGN float tile[kLanes * kLanes];
    const HeadView<T> columns = {head.data + column, head.row_count,
                                 std::min(kLanes, head.head_dim - column), head.row_stride};
    PackRowPairs(columns, first_row, kLanes * kElementsPerWord<T>, tile);
    PackTransposed<float>({tile, kLanes, kLanes, kLanes}, 0, destination + column * stride, stride);
  }
}

}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
