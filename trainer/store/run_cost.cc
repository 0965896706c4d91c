#include "trainer/store/run_cost.h"

#include <algorithm>
#include <functional>

#include "model/model.h"
#include "trainer/store/checkpoint_file.h"
#include "trainer/store/metrics_file.h"

namespace baton {

RunCost ReadRunCost(const RunDirectory& run) {
  RunCost cost;
  const auto add_step = [&](const MetricsRecord& record) {
    cost.token_count += record.token_count;
    cost.train_seconds += record.seconds;
  };
  ReadMetrics(run.metrics_path(), /*after_step=*/0, add_step, "train");
  try {
    const CheckpointFile checkpoint(FindCheckpoint(run.root()));
    const Config config = checkpoint.ReadConfig();
    const ModelSpec spec{checkpoint.ReadBackbone(), config.model.memory, config.segment_length(),
                         config.model.tuning};
    const ParameterCounts counts = CountParameters(spec);
    cost.parameter_count = std::llround(counts.total);
    cost.trainable_parameter_count = std::llround(counts.trainable);
    const MemorySpec memory = GetMemorySpec(spec);
    for (const StateSpec& state : memory.states)
      cost.state_size += std::ranges::fold_left(state.shape, int64_t{1}, std::multiplies());
  } catch (const UserError&) {
    return cost;  // The run has no checkpoint, as after a user deleted them to save space.
  }
  return cost;
}

}  // namespace baton
