#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/launch.cuh"

namespace baton::raw {
namespace {

// Returns row `index` of `table`, or row -1 - index of `extra_embeddings` if index < 0. Returns
// null if that matrix is null.
template <typename T>
__device__ T* GetRow(int64_t index, T* table, T* extra_embeddings, int64_t hidden_size) {
  T* matrix = index < 0 ? extra_embeddings : table;
  return matrix == nullptr ? nullptr : matrix + (index < 0 ? -1 - index : index) * hidden_size;
}

struct ForwardFunctor : EmbeddingForwardArgs {
  template <int kWidth>
  __device__ void Apply(int64_t row, int64_t column) const {
    const int64_t index = source_indices[row];
    auto x = Load<kWidth>(GetRow(index, token_table, extra_embeddings, hidden_size), column) *
             (index >= 0 ? token_scale : 1.0F);
    if (position_table != nullptr) {
      x = x + Load<kWidth>(position_table, positions[row] * hidden_size + column);
    }
    Store(ApplyDropout(x, dropout, row, column), out, row * hidden_size + column);
  }
};

// The backward pass is a scatter-add without atomics, so that it is bitwise reproducible. The rows
// are sorted by table index and split into tiles. A run of equal indices is owned by the tile in
// which it starts. Each later tile that it extends into stores its partial sum in `carries`, which
// a second kernel adds to the table. With 4 rows per tile:
//
//   sorted indices  | 2  5  7  7 | 7  7  7  7 | 7  8  8  9 |
//   first kernel    | table[2]   | carries[1] | carries[2] |
//                   | table[5]   |            | table[8]   |
//                   | table[7]   |            | table[9]   |
//   second kernel                | table[7] += carries[1] + carries[2]
constexpr int64_t kRowsPerTile = 16;

struct ScatterAdd {
  EmbeddingBackwardArgs args;
  float* table;
  float table_scale;
  float* extra_embeddings;
  const int64_t* indices;      // [row_count], sorted.
  const int32_t* source_rows;  // [row_count]: the out_grad row of each sorted index.
  float* carries;              // [tile_count, hidden_size]

  // Returns true if `position` is in range and its index equals that at position - 1.
  __device__ bool HasSameIndexAsPrevious(int64_t position) const {
    return position > 0 && position < args.row_count && indices[position] == indices[position - 1];
  }

  template <int kWidth>
  __device__ void AddToRow(const PackedVector<kWidth>& x, int64_t position, int64_t column) const {
    float* row = GetRow(indices[position], table, extra_embeddings, args.hidden_size);
    Store(Load<kWidth>(row, column) + x * (indices[position] >= 0 ? table_scale : 1.0F), row,
          column);
  }
};

struct IntraTileSumFunctor : ScatterAdd {
  template <int kWidth>
  __device__ void Apply(int64_t tile, int64_t column) const {
    const int64_t begin = tile * kRowsPerTile;
    const int64_t end =
        begin + kRowsPerTile < args.row_count ? begin + kRowsPerTile : args.row_count;
    bool is_owner = !HasSameIndexAsPrevious(begin);
    PackedVector<kWidth> sum = {};
    for (int64_t position = begin; position < end; ++position) {
      const int64_t row = source_rows[position];
      const auto grad = Load<kWidth>(args.out_grad, row * args.hidden_size + column);
      sum = sum + ApplyDropout(grad, args.dropout, row, column);
      if (position + 1 < end && HasSameIndexAsPrevious(position + 1)) continue;
      if (is_owner) {
        AddToRow(sum, position, column);
      } else {
        Store(sum, carries, tile * args.hidden_size + column);
      }
      is_owner = true;
      sum = {};
    }
  }
};

// For each run that crosses a tile boundary, the first tile after its owner sums all of the run's
// carries.
struct InterTileSumFunctor : ScatterAdd {
  template <int kWidth>
  __device__ void Apply(int64_t tile, int64_t column) const {
    const int64_t begin = tile * kRowsPerTile;
    if (!HasSameIndexAsPrevious(begin)) return;
    if (HasSameIndexAsPrevious(begin - kRowsPerTile) &&
        indices[begin - kRowsPerTile] == indices[begin]) {
      return;
    }
    PackedVector<kWidth> sum = {};
    for (int64_t position = begin; position < args.row_count && indices[position] == indices[begin];
         position += kRowsPerTile) {
      sum = sum + Load<kWidth>(carries, position / kRowsPerTile * args.hidden_size + column);
    }
    AddToRow(sum, begin, column);
  }
};

// row_numbers[i] = i.
__global__ void IotaKernel(int32_t* row_numbers, int64_t size) {
  if (MatrixGrid::GetVectorIndex() < size) {
    row_numbers[MatrixGrid::GetVectorIndex()] = static_cast<int32_t>(MatrixGrid::GetVectorIndex());
  }
}

// Up to this row_count, RankSortFunctor's one launch replaces the radix sort's ten or so.
constexpr int64_t kMaxRankSortRowCount = 8192;

// A stable sort in quadratic time: the warp of each row counts the rows that precede it.
struct RankSortFunctor {
  int row_count;
  const int64_t* indices;
  int64_t* sorted_indices;
  int32_t* source_rows;

  template <int kWidth>
  __device__ void Apply(int64_t row, int first_other_row, int other_row_stride) const {
    const int64_t index = indices[row];
    int preceding_count = 0;
    for (int other = first_other_row; other < row_count; other += other_row_stride) {
      // An equal index precedes `index` only if it is in an earlier row.
      preceding_count += indices[other] < index + (other < row ? 1 : 0) ? 1 : 0;
    }
    // The sum is exact in fp32, because it is below kMaxRankSortRowCount.
    const int rank = static_cast<int>(WarpAllReduce(static_cast<float>(preceding_count)));
    if (first_other_row != 0) return;
    sorted_indices[rank] = index;
    source_rows[rank] = static_cast<int32_t>(row);
  }
};

// Permutes `indices` [row_count] into `sorted_indices` so that equal indices are adjacent and in
// their original order. Stores the original row of each in `source_rows`.
void SortIndices(const CudaContext& context, int64_t row_count, const int64_t* indices,
                 int64_t* sorted_indices, int32_t* source_rows) {
  if (row_count <= kMaxRankSortRowCount) {
    LaunchWarpPerRow(
        context, row_count, /*is_vectorized=*/false,
        RankSortFunctor{static_cast<int>(row_count), indices, sorted_indices, source_rows});
    return;
  }
  auto* row_numbers = AllocateWorkspace<int32_t>(context, row_count);
  EnqueueKernel(context, IotaKernel, CeilDiv(row_count, kThreadsPerBlock), kThreadsPerBlock,
                row_numbers, row_count);
  size_t workspace_bytes = 0;
  // The sort is stable, and sorting on the low 32 bits suffices to group equal indices.
  const auto sort_pairs = [&](void* workspace) {
    CheckCuda(cub::DeviceRadixSort::SortPairs(workspace, workspace_bytes, indices, sorted_indices,
                                              row_numbers, source_rows, static_cast<int>(row_count),
                                              0, 32, GetStream(context)));
  };
  sort_pairs(nullptr);  // Only computes workspace_bytes.
  sort_pairs(AllocateWorkspace<char>(context, workspace_bytes));
}

// Adds row r of dropout(args.out_grad) to GetRow(indices[r], table, extra_embeddings). The
// addends of `table` are multiplied by table_scale.
void ScatterAddRows(const CudaContext& context, const EmbeddingBackwardArgs& args,
                    const int64_t* indices, float* table, float table_scale,
                    float* extra_embeddings) {
  auto* source_rows = AllocateWorkspace<int32_t>(context, args.row_count);
  auto* sorted_indices = AllocateWorkspace<int64_t>(context, args.row_count);
  SortIndices(context, args.row_count, indices, sorted_indices, source_rows);
  const int64_t tile_count = CeilDiv(args.row_count, kRowsPerTile);
  const ScatterAdd scatter = {args,
                              table,
                              table_scale,
                              extra_embeddings,
                              sorted_indices,
                              source_rows,
                              AllocateWorkspace<float>(context, tile_count * args.hidden_size)};
  const bool is_vectorized =
      IsVectorizable(args.hidden_size, args.out_grad, table, extra_embeddings);
  LaunchElementwise(context, tile_count, args.hidden_size, is_vectorized,
                    IntraTileSumFunctor{scatter});
  LaunchElementwise(context, tile_count, args.hidden_size, is_vectorized,
                    InterTileSumFunctor{scatter});
}

}  // namespace

void RunKernel(const CudaContext& context, const EmbeddingForwardArgs& args) {
  const bool is_vectorized = IsVectorizable(args.hidden_size, args.extra_embeddings,
                                            args.token_table, args.position_table, args.out);
  LaunchElementwise(context, args.row_count, args.hidden_size, is_vectorized, ForwardFunctor{args});
}

void RunKernel(const CudaContext& context, const EmbeddingBackwardArgs& args) {
  if (args.token_table_grad != nullptr || args.extra_embeddings_grad != nullptr) {
    ScatterAddRows(context, args, args.source_indices, args.token_table_grad, args.token_scale,
                   args.extra_embeddings_grad);
  }
  if (args.position_table_grad != nullptr) {
    ScatterAddRows(context, args, args.positions, args.position_table_grad, /*table_scale=*/1,
                   nullptr);
  }
}

}  // namespace baton::raw
