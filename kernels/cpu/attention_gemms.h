// The GEMMs of one chunk of attention (see attention_blocks.h), on the SIMD units or on a matrix
// unit. Compiled once per instruction set.
//
// The bf16 word layouts of attention_tiles.h are those of a matrix unit: a row of words is a
// row-major left operand, and a right operand is in the VNNI layout. Only SumOverKeys() differs,
// because a matrix unit cannot read a column-major left operand.
#if defined(BATON_KERNELS_CPU_ATTENTION_GEMMS_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_ATTENTION_GEMMS_H_
#undef BATON_KERNELS_CPU_ATTENTION_GEMMS_H_
#else
#define BATON_KERNELS_CPU_ATTENTION_GEMMS_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/cpu/attention_blocks.h"
#include "kernels/cpu/matrix_unit.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {

// The padded sizes, which all sequences and heads share, and the GEMMs of one chunk. The GEMMs skip
// the panels before chunk.first_panel.
template <typename T>
struct TileLayout {
  // `matrix_unit` may be null, and is used only for bf16.
  TileLayout(const AttentionForwardArgs& args, const MatrixUnit* matrix_unit)
      : matrix_unit(matrix_unit),
        word_count(hwy::DivCeil(args.head_dim, kElementsPerWord<T>)),
        padded_word_count(hwy::RoundUpTo(word_count, kLanes)),
        padded_head_dim(hwy::RoundUpTo(args.head_dim, kLanes)),
        group_size(args.query_head_count / args.kv_head_count),
        scale(args.scale) {
    for (int64_t sequence_index = 0; sequence_index < args.sequence_count; ++sequence_index) {
      const SequenceView<T> sequence(args, sequence_index, uses_matrix_unit());
      max_key_count = std::max(max_key_count, sequence.padded_key_count());
    }
  }

  bool uses_matrix_unit() const { return std::is_same_v<T, Bf16> && matrix_unit != nullptr; }

  // The sizes in words of SumOverKeys()'s `keys` and `sums`.
  int64_t key_operand_size() const {
    return hwy::RoundUpTo(max_key_count, kKeysPerChunk) / kElementsPerWord<T> * padded_head_dim;
  }
  int64_t key_sums_size() const {
    return (uses_matrix_unit() ? 2 : 1) * kQueriesPerBlock * padded_head_dim;
  }

  // scores [chunk keys, block queries] = keys @ queries^T, where `keys` is packed by PackRows() and
  // `queries` by PackTransposed().
  HWY_INLINE void ComputeScores(const QueryBlock& block, const KeyChunk& chunk,
                                const WordBuffer& keys, const WordBuffer& queries,
                                float* scores) const {
    const int64_t offset = chunk.first_panel * kLanes;
    RunGemm({.row_count = chunk.key_count,
             .vector_count = block.panel_count - chunk.first_panel,
             // The padding is zero in both operands, and completes the matrix unit's tiles.
             .depth = uses_matrix_unit() ? padded_word_count : word_count,
             .a = keys.GetPointer(chunk.first_key * padded_word_count),
             .a_row_stride = padded_word_count,
             .a_depth_stride = 1,
             .b = queries.GetPointer(offset),
             .b_stride = kQueriesPerBlock,
             .c = scores + offset,
             .c_stride = kQueriesPerBlock,
             .accumulate = false});
  }

  // Packs the first `row_count` rows of `head` (keys or values) for SumOverKeys().
  void PackKeyOperand(const HeadView<T> head, int64_t row_count, const WordBuffer& keys) const {
    if (!uses_matrix_unit()) return PackRowPairs(head, 0, row_count, keys.GetPointer());
    // Each chunk is a matrix [padded_head_dim, kWordsPerChunk], so that lda is a constant.
    for (int64_t row = 0; row < row_count; row += 2 * kLanes) {
      const int64_t word = row % kKeysPerChunk / 2;
      PackColumns(head, row, keys.GetPointer((row / 2 - word) * padded_head_dim + word),
                  kWordsPerChunk);
    }
  }

  // sums [block queries, padded_head_dim] += weights^T @ keys; the first chunk overwrites `sums`.
  // `weights` [chunk keys, block queries] is stored by StoreRowPair(), and `keys` is packed by
  // PackKeyOperand(). Call FinishSumOverKeys() after the block's last chunk.
  HWY_INLINE void SumOverKeys(const QueryBlock& block, const KeyChunk& chunk,
                              const WordBuffer& weights, const WordBuffer& keys,
                              const WordBuffer& sums) const {
    const int64_t offset = chunk.first_panel * kLanes;
    const float* chunk_keys =
        keys.GetPointer(chunk.first_key / kElementsPerWord<T> * padded_head_dim);
    if (uses_matrix_unit()) {  // sums^T += keys^T @ weights
      return RunGemm({.row_count = padded_head_dim,
                      .vector_count = block.panel_count - chunk.first_panel,
                      .depth = chunk.key_count / kElementsPerWord<T>,
                      .a = chunk_keys,
                      .a_row_stride = kWordsPerChunk,
                      .a_depth_stride = 1,
                      .b = weights.GetPointer(offset),
                      .b_stride = kQueriesPerBlock,
                      .c = GetTransposedSums(sums) + offset,
                      .c_stride = kQueriesPerBlock,
                      .accumulate = !chunk.is_first});
    }
    RunTileGemm<T>({.row_count = block.panel_count * kLanes - offset,
                    .vector_count = padded_head_dim / kLanes,
                    .depth = chunk.key_count / kElementsPerWord<T>,
                    .a = weights.GetPointer(offset),
                    .a_row_stride = 1,
                    .a_depth_stride = kQueriesPerBlock,
                    .b = chunk_keys,
                    .b_stride = padded_head_dim,
                    .c = sums.GetPointer(offset * padded_head_dim),
                    .c_stride = padded_head_dim,
                    .accumulate = !chunk.is_first});
  }

  // Completes the result of SumOverKeys() at the start of `sums`.
  void FinishSumOverKeys(const QueryBlock& block, const WordBuffer& sums) const {
    if (!uses_matrix_unit()) return;
    const HeadView<float> transposed = {GetTransposedSums(sums), padded_head_dim,
                                        block.panel_count * kLanes, kQueriesPerBlock};
    for (int64_t column = 0; column < padded_head_dim; column += kLanes) {
      PackTransposed(transposed, column, sums.GetPointer(column), padded_head_dim);
    }
  }

  // sums [keys, padded_head_dim] += weights @ queries, for the chunk's keys. `weights` [chunk keys,
  // block queries] is stored by StoreWords(), and `queries` (queries or output gradients) is packed
  // by PackRowPairs().
  HWY_INLINE void SumOverQueries(const QueryBlock& block, const KeyChunk& chunk,
                                 const WordBuffer& weights, const WordBuffer& queries,
                                 const WordBuffer& sums) const {
    const int64_t offset = chunk.first_panel * kLanes / kElementsPerWord<T>;
    RunGemm({.row_count = chunk.key_count,
             .vector_count = padded_head_dim / kLanes,
             .depth = block.panel_count * kLanes / kElementsPerWord<T> - offset,
             .a = weights.GetPointer(offset),
             .a_row_stride = kQueriesPerBlock / kElementsPerWord<T>,
             .a_depth_stride = 1,
             .b = queries.GetPointer(offset * padded_head_dim),
             .b_stride = padded_head_dim,
             .c = sums.GetPointer(chunk.first_key * padded_head_dim),
             .c_stride = padded_head_dim,
             .accumulate = true});
  }

  const MatrixUnit* matrix_unit;
  // head_dim in words, and head_dim in words and in elements rounded up to a multiple of kLanes.
  int64_t word_count, padded_word_count, padded_head_dim;
  int64_t group_size;  // Query heads per KV head.
  float scale;
  int64_t max_key_count = kRowMultiple;  // Over all sequences, including padding.

 private:
  static constexpr int64_t kWordsPerChunk = kKeysPerChunk / kElementsPerWord<T>;
  static_assert(kKeysPerChunk % (2 * kLanes) == 0);

  // Returns the matrix unit's accumulator [padded_head_dim, kQueriesPerBlock] within `sums`.
  float* GetTransposedSums(const WordBuffer& sums) const {
    return sums.GetPointer(kQueriesPerBlock * padded_head_dim);
  }

  // Requires a row-major left operand: gemm.a_depth_stride = 1.
  HWY_INLINE void RunGemm(const TileGemmArgs& gemm) const {
    if (!uses_matrix_unit()) return RunTileGemm<T>(gemm);
    matrix_unit->run_gemm({.m = gemm.row_count,
                           .n = gemm.vector_count * kLanes,
                           .k = gemm.depth * kElementsPerWord<T>,
                           .lda = gemm.a_row_stride * kElementsPerWord<T>,
                           .ldb = gemm.b_stride,
                           .ldc = gemm.c_stride,
                           .accumulate = gemm.accumulate,
                           .a = gemm.a,
                           .b = gemm.b,
                           .c = gemm.c});
  }
};

}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
