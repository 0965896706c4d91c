#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/raw/nearest_keys_args.h"

namespace baton::raw {
namespace {

static_assert(kMaxNeighborCount == kWarpSize);
constexpr unsigned kAllLanes = 0xffffffff;
// Independent loads per lane, which hide the latency that the votes between them would expose.
constexpr int kLoadsPerIteration = 8;

// One element of a list in descending order of score. Lane i of a warp holds element i.
struct Neighbor {
  float score;
  int index;

  // Inserts `candidate`, which is the same in all lanes, after the elements with an equal score.
  __device__ void Insert(Neighbor candidate, int lane) {
    const Neighbor previous = {__shfl_up_sync(kAllLanes, score, 1),
                               __shfl_up_sync(kAllLanes, index, 1)};
    if (candidate.score > score) {
      *this = lane > 0 && candidate.score > previous.score ? previous : candidate;
    }
  }
};

// One warp per query. Few scores exceed the last neighbor's, so most iterations only load and vote.
struct SelectNeighborsFunctor : SelectNeighborsArgs {
  template <int kWidth>
  __device__ void Apply(int64_t row, int lane, int /*lane_stride*/) const {
    const int64_t batch_index = row / query_count;
    const int key_count = static_cast<int>(key_counts[batch_index]);
    const float* row_products = dot_products + row * key_capacity;
    const float* scales = key_scales == nullptr ? nullptr : key_scales + batch_index * key_capacity;
    Neighbor neighbor = {-INFINITY, 0};
    float threshold = -INFINITY;
    for (int first_key = 0; first_key < key_count; first_key += kLoadsPerIteration * kWarpSize) {
      float lane_scores[kLoadsPerIteration];
#pragma unroll
      for (int i = 0; i < kLoadsPerIteration; ++i) {
        const int key = first_key + i * kWarpSize + lane;
        lane_scores[i] = key < key_count
                             ? row_products[key] * (scales == nullptr ? 1.0F : scales[key])
                             : -INFINITY;
      }
#pragma unroll
      for (int i = 0; i < kLoadsPerIteration; ++i) {
        unsigned candidate_lanes = __ballot_sync(kAllLanes, lane_scores[i] > threshold);
        while (candidate_lanes != 0) {
          const int source_lane = __ffs(static_cast<int>(candidate_lanes)) - 1;
          neighbor.Insert({__shfl_sync(kAllLanes, lane_scores[i], source_lane),
                           first_key + i * kWarpSize + source_lane},
                          lane);
          threshold = __shfl_sync(kAllLanes, neighbor.score, static_cast<int>(neighbor_count) - 1);
          candidate_lanes =
              __ballot_sync(kAllLanes, lane > source_lane && lane_scores[i] > threshold);
        }
      }
    }
    if (lane >= neighbor_count) return;
    scores[row * neighbor_count + lane] = neighbor.score;
    indices[row * neighbor_count + lane] = neighbor.index;
  }
};

}  // namespace

void RunKernel(const CudaContext& context, const SelectNeighborsArgs& args) {
  LaunchWarpPerRow(context, args.batch_size * args.query_count, /*is_vectorized=*/false,
                   SelectNeighborsFunctor{args});
}

}  // namespace baton::raw
