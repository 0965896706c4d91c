#include "dist/schedule/schedule.h"

#include <algorithm>
#include <array>
#include <format>
#include <utility>

#include "base/logging.h"
#include "dist/schedule/compute_order.h"
#include "dist/schedule/layer_cells.h"
#include "dist/schedule/messages.h"

namespace baton {
namespace {

// Removes the trailing kWeightGradient actions and defers those of the last backward pass, so that
// they all run during the gradient all-reduce.
void DeferWeightGradientsToAllReduce(Timeline& timeline) {
  while (!timeline.empty() && timeline.back().action.kind == ActionKind::kWeightGradient)
    timeline.pop_back();
  if (timeline.empty()) return;
  Action& last_action = timeline.back().action;
  last_action.should_defer_weight_gradient = last_action.kind == ActionKind::kInputGradient;
}

void CheckOptions(const StepPartition& partition, const ScheduleOptions& options) {
  CHECK_GE(options.layer_count, 1);
  CHECK_GE(options.bptt_window, 0);
  CHECK_GE(options.max_deferred_cells, 0);
  CHECK_GE(options.recompute_interval, 1);
  CHECK_LE(options.recompute_interval, options.max_live_segments);
  if (!options.first_loss_segment_indices.empty()) {
    CHECK_EQ(options.first_loss_segment_indices.size(), partition.micro_batches.size());
  }
}

}  // namespace

Schedule BuildTrainingSchedule(const StepPartition& partition, const ScheduleOptions& options) {
  CheckOptions(partition, options);
  const bool should_divide_cells =
      !options.is_wavefront && (options.are_weights_sharded || options.should_recompute_layers);
  // A deferred weight gradient would hold the memory that these two modes are meant to free.
  const bool can_defer = !should_divide_cells && !options.are_weights_sharded;
  ScheduleOptions order_options = options;
  if (!can_defer) order_options.max_deferred_cells = 0;
  std::vector<Timeline> timelines = OrderComputeActions(partition, order_options);
  if (options.should_overlap_all_reduce && can_defer)
    std::ranges::for_each(timelines, DeferWeightGradientsToAllReduce);
  Schedule schedule = InsertMessages(partition, timelines);
  for (ActionList& actions : schedule) {
    if (should_divide_cells) actions = DivideCellsByLayer(actions, options.should_recompute_layers);
    actions.push_back({.kind = ActionKind::kAllReduce});
  }
  return schedule;
}

ScheduleOptions MakeForwardOnlyOptions(const StepPartition& partition, int layer_count,
                                       bool is_wavefront) {
  ScheduleOptions options = {.layer_count = layer_count, .is_wavefront = is_wavefront};
  for (const MicroBatch& micro_batch : partition.micro_batches)
    options.first_loss_segment_indices.push_back(micro_batch.segment_count());
  return options;
}

Schedule BuildEvaluationSchedule(const StepPartition& partition, int layer_count,
                                 bool is_wavefront) {
  const ScheduleOptions options = MakeForwardOnlyOptions(partition, layer_count, is_wavefront);
  return InsertMessages(partition, OrderComputeActions(partition, options));
}

bool IsSend(ActionKind kind) {
  return kind == ActionKind::kSendState || kind == ActionKind::kSendGradient;
}

bool IsReceive(ActionKind kind) {
  return kind == ActionKind::kReceiveState || kind == ActionKind::kReceiveGradient;
}

std::string ToString(const Action& action) {
  static constexpr std::array kKindNames = {
      "forward",           "forward-no-grad", "recompute",
      "recompute-no-grad", "input-gradient",  "weight-gradient",
      "send-state",        "receive-state",   "send-gradient",
      "receive-gradient",  "unshard",         "reshard",
      "reduce-scatter",    "reduce"};
  std::string text = kKindNames.at(std::to_underlying(action.kind));
  if (action.kind == ActionKind::kAllReduce) return text;
  const Cell& cell = action.cell;
  if (IsCollective(action.kind) || action.kind == ActionKind::kReshard)
    return std::format("{} l{}", text, cell.layer_begin);
  text += std::format(" m{} s{} l{}-{}", cell.micro_batch_index, cell.segment_index,
                      cell.layer_begin, cell.layer_end);
  if (IsSend(action.kind)) text += std::format(" to {}", action.peer_rank);
  if (IsReceive(action.kind)) text += std::format(" from {}", action.peer_rank);
  if (action.is_recomputed)
    text += action.should_drop_state ? " (replayed, state dropped)" : " (replayed)";
  if (action.should_defer_weight_gradient) text += " (weights put off)";
  return text;
}

}  // namespace baton
