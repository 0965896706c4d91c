#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "kernels/raw/nearest_keys_args.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/nearest_keys.cc"
#include <hwy/foreach_target.h>
// Per-target headers must be included after foreach_target.h.
#include "kernels/cpu/attention_blocks.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

// Each query occupies one lane. A larger value would read the keys less often, but give fewer
// tasks.
constexpr int64_t kQueriesPerTask = 64;
constexpr int64_t kPanelsPerTask = kQueriesPerTask / kLanes;

// For the query in each lane, the best keys so far in descending order of score.
class PanelNeighbors {
 public:
  void Reset(int64_t neighbor_count) {
    neighbor_count_ = neighbor_count;
    std::fill_n(scores_, neighbor_count, Broadcast(-std::numeric_limits<float>::infinity()));
    std::fill_n(indices_, neighbor_count, BroadcastBits(0));
  }

  // Adds the keys from `first_key` on, whose scores are kQueriesPerTask floats apart. Few keys
  // exceed the last neighbor of any lane. They are first listed without a branch, which would be
  // mispredicted for each of them.
  HWY_INLINE void AddKeys(const float* dot_products, const float* scales, int64_t first_key,
                          int64_t key_count) {
    const auto load_scores = [&](int64_t key) BATON_LAMBDA {
      const Real products = Load(dot_products + key * kQueriesPerTask);
      return scales == nullptr ? products : products * Broadcast(scales[first_key + key]);
    };
    const Real threshold = scores_[neighbor_count_ - 1];
    int32_t candidates[kKeysPerChunk];
    int64_t candidate_count = 0;
    for (int32_t key = 0; key < key_count; ++key) {
      candidates[candidate_count] = key;
      candidate_count += hn::AllFalse(RealTag(), load_scores(key) > threshold) ? 0 : 1;
    }
    for (int64_t i = 0; i < candidate_count; ++i) {
      Insert(load_scores(candidates[i]), BroadcastBits(first_key + candidates[i]));
    }
  }

  // Stores the first `lane_count` lanes as [lane_count, neighbor_count].
  void StoreLanes(int64_t lane_count, float* scores, int64_t* indices) const {
    for (int64_t rank = 0; rank < neighbor_count_; ++rank) {
      float lane_scores[kLanes];
      uint32_t lane_indices[kLanes];
      Store(scores_[rank], lane_scores);
      hn::StoreU(indices_[rank], BitsTag(), lane_indices);
      for (int64_t lane = 0; lane < lane_count; ++lane) {
        scores[lane * neighbor_count_ + rank] = lane_scores[lane];
        indices[lane * neighbor_count_ + rank] = lane_indices[lane];
      }
    }
  }

 private:
  // In each lane, the neighbors with a lower score than `score` move down by one rank.
  HWY_INLINE void Insert(Real score, Bits index) {
    Real shifted_score = score;
    Bits shifted_index = index;
    for (int64_t rank = 0; rank < neighbor_count_; ++rank) {
      const Real old_score = scores_[rank];
      const Bits old_index = indices_[rank];
      const Mask is_better = hn::RebindMask(BitsTag(), score > old_score);
      scores_[rank] = Select(is_better, shifted_score, old_score);
      indices_[rank] = hn::IfThenElse(is_better, shifted_index, old_index);
      shifted_score = Select(is_better, old_score, score);
      shifted_index = hn::IfThenElse(is_better, old_index, index);
    }
  }

  int64_t neighbor_count_ = 0;
  Real scores_[kMaxNeighborCount];
  Bits indices_[kMaxNeighborCount];
};

// Finds the nearest keys of up to kQueriesPerTask queries from `first_query` on. `workspace` holds
// the packed queries, one chunk's scores, and a zero-padded copy of the last chunk's keys.
void RunTask(const NearestKeysArgs& args, int64_t batch_index, int64_t first_query,
             float* workspace) {
  const HeadView<float> queries{args.query_data + batch_index * args.query_count * args.head_dim,
                                args.query_count, args.head_dim, args.head_dim};
  float* const scores = workspace + queries.padded_word_count() * kQueriesPerTask;
  float* const padded_keys = scores + kKeysPerChunk * kQueriesPerTask;
  const int64_t query_count = std::min(kQueriesPerTask, args.query_count - first_query);
  const int64_t panel_count = hwy::DivCeil(query_count, kLanes);
  const float* const scales =
      args.key_scales == nullptr ? nullptr : args.key_scales + batch_index * args.key_capacity;
  PanelNeighbors neighbors[kPanelsPerTask];
  for (int64_t panel = 0; panel < panel_count; ++panel) {
    PackTransposed(queries, first_query + panel * kLanes, workspace + panel * kLanes,
                   kQueriesPerTask);
    neighbors[panel].Reset(args.neighbor_count);
  }
  for (int64_t first_key = 0; first_key < args.key_counts[batch_index];
       first_key += kKeysPerChunk) {
    HeadView<float> keys{
        args.key_data + (batch_index * args.key_capacity + first_key) * args.head_dim,
        std::min(kKeysPerChunk, args.key_counts[batch_index] - first_key), args.head_dim,
        args.head_dim};
    const int64_t padded_row_count = hwy::RoundUpTo(keys.row_count, kRowMultiple);
    if (padded_row_count > keys.row_count) {
      PackRows(keys, padded_row_count, padded_keys);
      keys = {padded_keys, keys.row_count, args.head_dim, keys.padded_word_count()};
    }
    RunTileGemm<float>({.row_count = padded_row_count,
                        .vector_count = panel_count,
                        .depth = args.head_dim,
                        .a = keys.data,
                        .a_row_stride = keys.row_stride,
                        .a_depth_stride = 1,
                        .b = workspace,
                        .b_stride = kQueriesPerTask,
                        .c = scores,
                        .c_stride = kQueriesPerTask,
                        .accumulate = false});
    for (int64_t panel = 0; panel < panel_count; ++panel) {
      neighbors[panel].AddKeys(scores + panel * kLanes, scales, first_key, keys.row_count);
    }
  }
  for (int64_t panel = 0; panel < panel_count; ++panel) {
    const int64_t offset =
        (batch_index * args.query_count + first_query + panel * kLanes) * args.neighbor_count;
    neighbors[panel].StoreLanes(std::min(kLanes, query_count - panel * kLanes),
                                args.scores + offset, args.indices + offset);
  }
}

void RunNearestKeys(const NearestKeysArgs& args) {
  const int64_t tasks_per_batch = hwy::DivCeil(args.query_count, kQueriesPerTask);
  const int64_t workspace_size =
      hwy::RoundUpTo(args.head_dim, kLanes) * (kQueriesPerTask + kKeysPerChunk) +
      kKeysPerChunk * kQueriesPerTask;
  const WordBuffer workspaces(workspace_size * omp_get_max_threads());
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < args.batch_size * tasks_per_batch; ++task) {
    RunTask(args, task / tasks_per_batch, task % tasks_per_batch * kQueriesPerTask,
            workspaces.GetPointer(workspace_size * omp_get_thread_num()));
  }
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {

HWY_EXPORT(RunNearestKeys);

void RunKernel(const CpuContext&, const NearestKeysArgs& args) {
  HWY_DYNAMIC_DISPATCH(RunNearestKeys)(args);
}

}  // namespace baton::raw
#endif
