#include "trainer/plan/layout.h"

#include <format>
#include <limits>

namespace baton {

ScheduleOptions MakeScheduleOptions(const ParallelLayout& layout, int layer_count, int group_size,
                                    bool are_weights_sharded) {
  // Deferred weight gradients hold about as much memory as activations, which would undo the
  // saving of recomputation.
  const int max_deferred_cells = layout.should_recompute ? 2 : std::numeric_limits<int>::max();
  return {.layer_count = layer_count,
          .is_wavefront = layout.schedule == PipelineSchedule::kWavefront &&
                          (group_size > 1 || are_weights_sharded),
          .should_recompute = layout.should_recompute,
          .max_live_segments = layout.max_live_segments,
          .recompute_interval = layout.recompute_interval,
          .should_recompute_layers = layout.should_recompute_layers,
          .max_deferred_cells =
              layout.schedule == PipelineSchedule::kZeroBubble ? max_deferred_cells : 0,
          .are_weights_sharded = are_weights_sharded};
}

std::string DescribeLayout(const ParallelLayout& layout) {
  std::string text = std::format("pipeline {}, micro-batch {}, {}, ", layout.pipeline_size,
                                 layout.micro_batch_size, GetEnumName(layout.schedule));
  if (!layout.allows_cuda_graphs) text += "no graphs, ";
  if (layout.should_recompute) {
    text += std::format("replay past {}", layout.max_live_segments * layout.strip_length);
    const int recompute_interval = layout.recompute_interval * layout.strip_length;
    if (recompute_interval > 1) text += std::format(" with a state every {}", recompute_interval);
    if (layout.should_recompute_layers) text += " and by layer";
  } else {
    text += layout.should_recompute_layers ? "replay by layer" : "no replay";
  }
  return layout.should_offload_inputs ? text + ", offload" : text;
}

}  // namespace baton
