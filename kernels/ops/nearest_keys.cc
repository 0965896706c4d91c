#include "kernels/ops/nearest_keys.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "base/logging.h"
#include "kernels/ops/gemm.h"
#include "kernels/raw/nearest_keys_args.h"
#include "kernels/runtime/dispatch.h"

namespace baton {
namespace {

// The most scores that exist at a time outside the CPU kernel: 32 MB in fp32, which the selection
// kernel reads from the L2 cache of a recent GPU.
constexpr int64_t kMaxTileScoreCount = 1 << 23;

raw::NeighborSelection MakeSelection(const KeyBanks& banks, const NearestKeys& result) {
  return {.batch_size = result.scores.size(0),
          .query_count = result.scores.size(1),
          .key_capacity = banks.keys.size(1),
          .neighbor_count = result.scores.size(2),
          .key_counts = GetData<int64_t>(banks.counts),
          .key_scales = GetData<float>(banks.scales),
          .scores = GetData<float>(result.scores),
          .indices = GetData<int64_t>(result.indices)};
}

// The reference implementation of SelectNeighbors(). at::topk() has no defined order for ties.
void SelectNeighborsInAten(const at::Tensor& dot_products, const KeyBanks& banks,
                           const NearestKeys& result) {
  constexpr double kMaskedScore = -std::numeric_limits<double>::infinity();
  at::Tensor scores =
      banks.scales.defined() ? dot_products * banks.scales.unsqueeze(1) : dot_products;
  scores.masked_fill_(
      at::arange(scores.size(2), banks.counts.options()) >= banks.counts.view({-1, 1, 1}),
      kMaskedScore);
  for (int64_t rank = 0; rank < result.scores.size(2); ++rank) {
    const auto [best_scores, best_indices] = scores.max(2, /*keepdim=*/true);
    result.scores.narrow(2, rank, 1).copy_(best_scores);
    result.indices.narrow(2, rank, 1).copy_(best_indices);
    scores.scatter_(2, best_indices, kMaskedScore);
  }
}

// Fills `result` from dot_products [batch_size, query_count, key_capacity], which it may overwrite.
void SelectNeighbors(const at::Tensor& dot_products, const KeyBanks& banks,
                     const NearestKeys& result) {
#ifdef BATON_CUDA
  if (!ShouldUseReference(dot_products)) {
    RunWithCudaContext(dot_products.device(), [&](const raw::CudaContext& context) {
      RunKernel(context, raw::SelectNeighborsArgs{MakeSelection(banks, result),
                                                  GetData<float>(dot_products)});
    });
    return;
  }
#endif
  SelectNeighborsInAten(dot_products, banks, result);
}

// The implementation for fp64 and for GPUs. A tile is either whole banks or some queries of one
// bank, so its part of `result` is contiguous.
void SearchInTiles(const at::Tensor& queries, const KeyBanks& banks, const NearestKeys& result) {
  const int64_t tile_query_count = std::max<int64_t>(kMaxTileScoreCount / banks.keys.size(1), 1);
  const int64_t tile_bank_count = std::max<int64_t>(tile_query_count / queries.size(1), 1);
  for (int64_t bank = 0; bank < queries.size(0); bank += tile_bank_count) {
    const auto slice_banks = [&](const at::Tensor& x) {
      return x.defined() ? x.slice(0, bank, bank + tile_bank_count) : x;
    };
    const KeyBanks tile_banks = {slice_banks(banks.keys), slice_banks(banks.counts),
                                 slice_banks(banks.scales)};
    for (int64_t query = 0; query < queries.size(1); query += tile_query_count) {
      const auto slice_tile = [&](const at::Tensor& x) {
        return slice_banks(x).slice(1, query, query + tile_query_count);
      };
      SelectNeighbors(ComputeGemm(slice_tile(queries), tile_banks.keys.mT()), tile_banks,
                      {slice_tile(result.scores), slice_tile(result.indices)});
    }
  }
}

}  // namespace

NearestKeys FindNearestKeys(const at::Tensor& queries, const KeyBanks& banks,
                            int64_t neighbor_count) {
  RECORD_USER_SCOPE("nearest keys");
  CHECK(neighbor_count >= 1 && neighbor_count <= raw::kMaxNeighborCount)
      << "neighbor_count " << neighbor_count << " is not in [1, " << raw::kMaxNeighborCount << "]";
  const at::NoGradGuard no_grad;
  const at::ScalarType type = GetMasterType(queries.scalar_type());
  const int64_t batch_size = queries.size(0);
  const int64_t key_capacity = banks.keys.size(1);
  const at::Tensor checked_queries = RequireContiguous(queries, type, queries.sizes());
  const KeyBanks checked_banks = {
      RequireContiguous(banks.keys, type, {batch_size, key_capacity, queries.size(2)}),
      RequireIndices(banks.counts, batch_size, 0, key_capacity + 1),
      RequireContiguous(banks.scales, type, {batch_size, key_capacity})};
  const std::vector<int64_t> shape = {batch_size, queries.size(1), neighbor_count};
  NearestKeys result{at::empty(shape, queries.options()), at::empty(shape, banks.counts.options())};
  if (result.scores.numel() == 0) return result;
  if (queries.is_cpu() && !ShouldUseReference(queries)) {
    RunKernel(
        raw::CpuContext(),
        raw::NearestKeysArgs{MakeSelection(checked_banks, result), queries.size(2),
                             GetData<float>(checked_queries), GetData<float>(checked_banks.keys)});
  } else {
    SearchInTiles(checked_queries, checked_banks, result);
  }
  return result;
}

}  // namespace baton
