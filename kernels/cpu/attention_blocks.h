// The tiling that attention's forward and backward passes share. Compiled once per instruction set.
//
// Scores are stored transposed, as [keys, queries] with one query per SIMD lane, so that the
// softmax needs no reduction across lanes. One head of one sequence is tiled as follows:
//   panel  kLanes consecutive queries: one vector per key
//   block  up to kPanelsPerBlock panels, processed together
//   chunk  up to kKeysPerChunk keys, times those panels of a block that attend to any of them
// Blocks are aligned to the end of the sequence, so that the padding (negative query indices) falls
// on the first queries, which attend to the fewest keys.
//
// Example: a causal sequence of 22 queries and keys, with kLanes = 4. Each letter is a chunk, in
// processing order. A "." is fully masked and never computed.
//
//                  |  second block |            first block            |
//   panel          |    0      1   |    0       1        2        3    |
//   queries        | -2..1   2..5  |  6..9   10..13   14..17   18..21  |
//   ---------------+---------------+-----------------------------------+
//   keys  0..3     |    E      E   |    A       A        A        A    |
//   keys  4..7     |    .      F   |    A       A        A        A    |
//   keys  8..11    |    .      .   |    A       A        A        A    |
//   keys 12..15    |    .      .   |    .       B        B        B    |
//   keys 16..19    |    .      .   |    .       .        C        C    |
//   keys 20..23    |    .      .   |    .       .        .        D    |
//
// MaskScores() masks the remaining scores along the diagonal, and the padding keys 22 and 23.
//
// With a sliding window, a block's chunks start at the window of its first query, and MaskScores()
// also masks the keys before each query's window.
//
// A call to a matrix unit has a high fixed cost, so there B, C and D are merged into A, and F into
// E. The GEMMs then include the "." tiles, but the softmax still skips them (see
// CountVisibleKeys()).
#if defined(BATON_KERNELS_CPU_ATTENTION_BLOCKS_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_ATTENTION_BLOCKS_H_
#undef BATON_KERNELS_CPU_ATTENTION_BLOCKS_H_
#else
#define BATON_KERNELS_CPU_ATTENTION_BLOCKS_H_
#endif

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <new>
#include <numbers>
#include <type_traits>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {

inline constexpr int64_t kPanelsPerBlock = 4;
inline constexpr int64_t kQueriesPerBlock = kPanelsPerBlock * kLanes;
// Small enough that a chunk's scores fit in the L1 cache.
inline constexpr int64_t kKeysPerChunk = 64;
// The row count of an AMX tile. Padding the keys to it limits the number of distinct GEMM shapes.
inline constexpr int64_t kMatrixUnitKeyMultiple = 16;

// Returns e^x for x at most slightly above 0, to the precision that T needs; 0 for -infinity. With
// a small head_dim the exponential costs as much as the GEMMs, so bf16 uses a cubic polynomial with
// an error of 1e-4.
template <typename T>
HWY_INLINE Real SoftmaxExp(Real x) {
  if constexpr (std::is_same_v<T, float>) {
    return Exp(x);
  } else {
    const Real rounder = Broadcast(0x1.8p23F);
    const Real rounded = hn::MulAdd(x, Broadcast(std::numbers::log2e_v<float>), rounder);
    const Real r = hn::NegMulAdd(rounded - rounder, Broadcast(std::numbers::ln2_v<float>), x);
    const Real cubic = hn::MulAdd(r * r, hn::MulAdd(r, Broadcast(0.165180F), Broadcast(0.504130F)),
                                  hn::MulAdd(r, Broadcast(1.000195F), Broadcast(1.0F)));
    const Bits exponent = hn::ShiftLeft<23>(hn::BitCast(BitsTag(), rounded));
    const Real power = hn::BitCast(RealTag(), hn::BitCast(BitsTag(), cubic) + exponent);
    return hn::IfThenZeroElse(x < Broadcast(-64.0F), power);
  }
}

// An uninitialized, vector-aligned buffer of 32-bit words (see attention_tiles.h).
class WordBuffer {
 public:
  explicit WordBuffer(int64_t word_count) : words_(hwy::AllocateAligned<float>(word_count)) {
    if (!words_) throw std::bad_alloc();
  }
  float* GetPointer(int64_t offset = 0) const { return words_.get() + offset; }

 private:
  hwy::AlignedFreeUniquePtr<float[]> words_;
};

struct QueryBlock {
  int64_t first_query;  // Negative if the block starts with padding.
  int64_t panel_count;
  int64_t GetFirstQuery(int64_t panel) const { return first_query + panel * kLanes; }
};

// Keys [first_key, first_key + key_count), for the block's panels from first_panel on.
struct KeyChunk {
  int64_t first_key, key_count, first_panel;
  bool is_first;  // True for the first chunk of its block.
};

// The DropoutSeed of each query of a panel, one per lane.
struct PanelSeeds {
  Bits low, high;
};

// One sequence of the packed batch. Query and key indices are relative to the sequence's start.
template <typename T>
class SequenceView {
 public:
  SequenceView(const AttentionForwardArgs& args, int64_t sequence_index, bool uses_matrix_unit)
      : args_(args),
        uses_matrix_unit_(uses_matrix_unit),
        first_query_(args.query_offsets[sequence_index]),
        first_key_(args.key_offsets[sequence_index]),
        query_count_(args.query_offsets[sequence_index + 1] - first_query_),
        key_count_(args.key_offsets[sequence_index + 1] - first_key_) {}

  int64_t key_count() const { return key_count_; }
  int64_t padded_key_count() const { return PadKeyCount(key_count_); }

  HeadView<T> GetQueryHead(const HeadMatrix& matrix, int64_t head) const {
    return MakeHeadView(matrix, first_query_, query_count_, head);
  }
  HeadView<T> GetKvHead(const HeadMatrix& matrix, int64_t head) const {
    return MakeHeadView(matrix, first_key_, key_count_, head);
  }
  // Returns this sequence's part of args.log_sum_exps for the query head `head`.
  float* GetLogSumExps(int64_t head) const {
    return args_.log_sum_exps + head * args_.query_offsets[args_.sequence_count] + first_query_;
  }

  // Calls body(block) for each QueryBlock, from the last queries to the first.
  template <typename Body>
  HWY_INLINE void ForEachQueryBlock(const Body& body) const {
    for (int64_t end = query_count_; end > 0; end -= kQueriesPerBlock) {
      const int64_t panel_count = std::min<int64_t>(kPanelsPerBlock, hwy::DivCeil(end, kLanes));
      body(QueryBlock{end - panel_count * kLanes, panel_count});
    }
  }

  // Calls body(chunk) for each KeyChunk of `block`, in key order. The first chunk covers all
  // panels.
  template <typename Body>
  HWY_INLINE void ForEachKeyChunk(const QueryBlock& block, const Body& body) const {
    const int64_t begin = GetKeyBegin(block);
    int64_t first_key = begin;
    for (int64_t panel = 0; panel < block.panel_count; ++panel) {
      const int64_t end = GetKeyEnd(block, panel);
      const int64_t limit =
          uses_matrix_unit_ ? PadKeyCount(GetKeyEnd(block, block.panel_count - 1)) : end;
      while (first_key < end) {
        const int64_t key_count = std::min(kKeysPerChunk, limit - first_key);
        body(KeyChunk{first_key, key_count, panel, /*is_first=*/first_key == begin});
        first_key += key_count;
      }
    }
  }

  // Returns the number of the chunk's leading keys that `panel` attends to, rounded up to
  // kRowMultiple. The weights of the other keys must be set to zero without reading their scores.
  int64_t CountVisibleKeys(const QueryBlock& block, const KeyChunk& chunk, int64_t panel) const {
    if constexpr (std::is_same_v<T, float>) return chunk.key_count;  // Chunks are never merged.
    return std::min(chunk.key_count, GetKeyEnd(block, panel) - chunk.first_key);
  }

  // Sets the masked entries of `scores` [chunk.key_count, kQueriesPerBlock] to -infinity, up to
  // CountVisibleKeys(). A padding query that precedes all keys attends to key 0, so that its
  // softmax is finite.
  HWY_INLINE void MaskScores(const QueryBlock& block, const KeyChunk& chunk, float* scores) const {
    for (int64_t panel = chunk.first_panel; panel < block.panel_count; ++panel) {
      const int64_t last_key = GetLastVisibleKey(block.GetFirstQuery(panel));
      const int64_t end = chunk.first_key + CountVisibleKeys(block, chunk, panel);
      const auto mask_key = [&](int64_t key, Mask is_masked) BATON_LAMBDA {
        float* key_scores = scores + (key - chunk.first_key) * kQueriesPerBlock + panel * kLanes;
        Store(
            Select(is_masked, Broadcast(-std::numeric_limits<float>::infinity()), Load(key_scores)),
            key_scores);
      };
      for (int64_t key = std::max({chunk.first_key, last_key + 1, int64_t{1}}); key < end; ++key) {
        mask_key(key,
                 GetColumnIndices(0) < BroadcastBits(args_.is_causal ? key - last_key : kLanes));
      }
      if (args_.window == 0) continue;
      // The window of the query in lane i starts at window_begin + i.
      const int64_t window_begin = last_key + 1 - args_.window;
      for (int64_t key = chunk.first_key; key < std::min(end, window_begin + kLanes - 1); ++key) {
        const int64_t visible_lane_count = std::max<int64_t>(key - window_begin + 1, 0);
        mask_key(key, hn::Not(GetColumnIndices(0) < BroadcastBits(visible_lane_count)));
      }
    }
  }

  HWY_INLINE PanelSeeds GetPanelSeeds(int64_t first_query, int64_t head) const {
    if (args_.dropout.row_seeds == nullptr) return {BroadcastBits(0), BroadcastBits(0)};
    uint32_t low[kLanes];
    uint32_t high[kLanes];
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t row = first_query_ + std::max<int64_t>(first_query + lane, 0);
      const DropoutSeed seed = args_.dropout.GetRowSeed(row, head);
      low[lane] = seed.low;
      high[lane] = seed.high;
    }
    return {hn::LoadU(BitsTag(), low), hn::LoadU(BitsTag(), high)};
  }

 private:
  int64_t GetLastVisibleKey(int64_t query) const {
    return args_.is_causal ? key_count_ - query_count_ + query : key_count_ - 1;
  }
  // Returns the first key that `block` attends to, rounded down to where a chunk can start. The
  // matrix unit's key operand is packed in whole chunks.
  int64_t GetKeyBegin(const QueryBlock& block) const {
    if (args_.window == 0) return 0;
    const int64_t key =
        std::max<int64_t>(GetLastVisibleKey(block.first_query) + 1 - args_.window, 0);
    return key - key % (uses_matrix_unit_ ? kKeysPerChunk : kRowMultiple);
  }
  // Returns the end of the keys that `panel` attends to, rounded up to kRowMultiple.
  int64_t GetKeyEnd(const QueryBlock& block, int64_t panel) const {
    return hwy::RoundUpTo(GetLastVisibleKey(block.GetFirstQuery(panel) + kLanes - 1) + 1,
                          kRowMultiple);
  }
  int64_t PadKeyCount(int64_t key_count) const {
    return uses_matrix_unit_ ? hwy::RoundUpTo(key_count, kMatrixUnitKeyMultiple)
                             : hwy::RoundUpTo(key_count, kRowMultiple);
  }
  HeadView<T> MakeHeadView(const HeadMatrix& matrix, int64_t first_row, int64_t row_count,
                           int64_t head) const {
    return {static_cast<T*>(matrix.data) + first_row * matrix.row_stride + head * args_.head_dim,
            row_count, args_.head_dim, matrix.row_stride};
  }

  const AttentionForwardArgs& args_;
  bool uses_matrix_unit_;
  int64_t first_query_, first_key_, query_count_, key_count_;
};

}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
