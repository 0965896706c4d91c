// How the steps of one curriculum stage are spread over the ranks and fitted into memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "dist/schedule/schedule.h"
#include "trainer/config/enums.h"

namespace baton {

struct ParallelLayout {
  int pipeline_size = 1;  // The ranks that share one sample. The groups are data-parallel replicas.
  int micro_batch_size = 1;
  bool should_recompute = false;  // Activation recomputation (`train.replay`).
  PipelineSchedule schedule = PipelineSchedule::k1F1B;
  // With `should_recompute`, these two are as in ScheduleOptions, counted in strips.
  int max_live_segments = 1;
  int recompute_interval = 1;
  // The number of consecutive segments in one cell. A wavefront within one GPU needs several.
  int strip_length = 1;
  // False if `cuda_graphs: auto` must not use graphs, because their memory would cost more time.
  bool allows_cuda_graphs = true;
  bool should_recompute_layers = false;  // As in ScheduleOptions (`train.replay_layers`).
  bool should_offload_inputs = false;    // As in ExecutionPolicy (`train.offload`).

  bool operator==(const ParallelLayout&) const = default;
};

// The bounds of a cache of CUDA graphs (step/cuda_graph_cache.h).
struct CudaGraphLimits {
  // The memory of each cell that awaits its backward pass, and for all other passes.
  int64_t slot_bytes = 0;
  int64_t shared_pool_bytes = 0;
  // False for strips: the allocator keeps each stream's blocks apart, so they can't share one.
  bool is_reserved = true;
  // Of all graphs that are kept between steps. The driver's memory grows with their kernel count.
  int64_t max_layer_count = 8192;

  bool operator==(const CudaGraphLimits&) const = default;
};

// A buffer gathers weight gradients only if it holds at least this many cells' rows.
inline constexpr int64_t kMinGatheredJobCount = 3;

// How a rank runs the cells of a layout. It changes the updated weights only by rounding.
struct ExecutionPolicy {
  std::optional<CudaGraphLimits> cuda_graphs;  // If empty, cells run eagerly.
  // The rows that a weight gradient gathers over cells (step/weight_grad_queue.h), or 0.
  int64_t gather_capacity = 0;
  // For evaluation: a strip runs through ForwardDiagonals() (model/wavefront/diagonals.h).
  bool batches_diagonals = false;
  // The inputs that a cell saves for its recomputation wait in pinned host memory.
  bool offloads_inputs = false;
  // For a stage with train.freeze_backbone: the backbone's weight-gradient GEMMs and their
  // all-reduce are omitted. That part of the gradient buffer is then meaningless.
  bool omits_backbone_gradient = false;
};

// Returns the options for a pipeline group of `group_size` ranks. Those that depend on the samples
// and the gradient buckets keep their defaults.
ScheduleOptions MakeScheduleOptions(const ParallelLayout& layout, int layer_count, int group_size,
                                    bool are_weights_sharded);

// Returns a text such as "pipeline 2, micro-batch 4, zero_bubble, no replay".
std::string DescribeLayout(const ParallelLayout& layout);

}  // namespace baton
