// Pipeline schedules as data: for each rank of a group, the list of its actions in a step.
//
// The pipeline runs over segments, not layers. Each rank computes a range of a sample's segments
// and sends the memory state to the next rank; the state's gradient flows back. With two ranks,
// three micro-batches and no deferred weight gradients the schedule is 1F1B (F: forward, B:
// backward):
//
//   rank 0 (segment 0):   F0 F1 .  .  B0 B0 F2 B1 B1 .  B2 B2
//   rank 1 (segment 1):   .  F0 B0 B0 F1 B1 B1 F2 B2 B2
//
// An executor runs its list in order. A send or receive action only posts the transfer, and a
// compute action waits for the data that it needs. The lists are free of deadlock even if every
// message is untagged and blocks until its peer reaches it, so waiting for any posted one is safe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dist/schedule/step_partition.h"

namespace baton {

// The unit of computation: the layers [layer_begin, layer_end) of one segment of a micro-batch.
struct Cell {
  int micro_batch_index = 0;  // Into StepPartition::micro_batches.
  int segment_index = 0;      // Within the micro-batch.
  int layer_begin = 0;
  int layer_end = 0;

  auto operator<=>(const Cell&) const = default;
};

enum class ActionKind : uint8_t {
  // Each cell runs exactly one of these two, which computes the input of the next segment and
  // layer.
  kForward,        // Saves activations for the cell's kInputGradient.
  kForwardNoGrad,  // Saves none.
  // Activation recomputation: repeats the forward pass of an `is_recomputed` cell and saves its
  // activations. It needs no message.
  kRecompute,
  // With layer recomputation: repeats the forward pass only to restore the later layers' inputs. A
  // kRecompute follows, so its own inputs stay saved.
  kRecomputeNoGrad,
  // The backward pass from the cell's loss, if any, and its output state. Frees the activations.
  kInputGradient,
  kWeightGradient,  // The weight gradients that the cell's kInputGradient deferred.
  // In a message, `cell.segment_index` is the segment that the state enters. The state and its
  // gradient both have CountActiveSamples(segment_index - 1) rows.
  kSendState,
  kReceiveState,
  kSendGradient,
  kReceiveGradient,
  // With sharded weights (weight_collectives.h). `cell` has only its layer range, of one layer.
  kUnshard,  // Posts the all-gather of the layer's weights.
  kReshard,  // Frees the weights of the oldest kUnshard, which compute actions use until then.
  kReduceScatter,  // Waits for the previous one, and posts that of the layer's weight gradients.
  // The last action of every training list: the gradient all-reduce over the world, bucket by
  // bucket. Weight gradients that are still deferred overlap with the earlier buckets' transfers.
  kAllReduce,
};

struct Action {
  ActionKind kind = ActionKind::kForward;
  // On a pass without gradients: a kRecompute follows, so the cell's inputs must be saved.
  bool is_recomputed = false;
  // With `is_recomputed`: don't save the input state. The previous segment's kRecompute yields it.
  bool should_drop_state = false;
  // With `is_recomputed`: don't save the hidden states. The previous layer's recomputation yields
  // them.
  bool should_drop_hidden_states = false;
  // On a recomputation: save the output state, which the next segment has dropped.
  bool should_keep_output_state = false;
  // On a recomputation: save the output hidden states, which the next layer has dropped.
  bool should_keep_output_hidden_states = false;
  // On kInputGradient: leave the weight gradients to a later kWeightGradient or kAllReduce.
  bool should_defer_weight_gradient = false;
  // The next two are the same on all compute actions of a cell that has a backward pass.
  // The output state gets a gradient from the next segment. False at the end of a BPTT window.
  bool has_gradient_from_next = false;
  // The input state's gradient goes to the previous segment. False at the start of a BPTT window.
  bool has_gradient_to_previous = false;
  Cell cell;
  int peer_rank = -1;  // In a message, the world rank of the other side.

  bool operator==(const Action&) const = default;
};

using ActionList = std::vector<Action>;
// Indexed by group rank, which is the world rank minus StepPartition::first_rank.
using Schedule = std::vector<ActionList>;

struct ScheduleOptions {
  int layer_count = 1;
  // Truncated backpropagation through time: the state's gradient flows only within windows of this
  // many segments, counted back from the last segment. 0 makes the whole micro-batch one window.
  int bptt_window = 0;
  // Makes each layer a cell of its own. A rank computes all its segments of one layer before the
  // next layer. Requires a memory whose every state is read and written by the same layer.
  bool is_wavefront = false;
  // Activation recomputation: a rank holds the activations of at most `max_live_segments` segments
  // and recomputes the others. Of those, it saves the input state of every `recompute_interval`-th
  // and recomputes that many at a time.
  bool should_recompute = false;
  int max_live_segments = 1;
  int recompute_interval = 1;  // At most `max_live_segments`.
  // Recomputes each layer directly before its backward pass. A segment that would hold activations
  // then holds only its layers' inputs, at the cost of one more forward pass. It has no effect on
  // a wavefront, whose cells are single layers already.
  bool should_recompute_layers = false;
  // For each micro-batch, the first segment with a loss, or its segment_count() if none has one. If
  // empty, all segments have a loss. BPTT windows that end before it have no backward pass. All
  // ranks of a group must pass the same values.
  std::vector<int> first_loss_segment_indices;
  // The maximum number of cells on a rank with deferred weight gradients. 0 disables deferral.
  int max_deferred_cells = 2;
  // Leaves the weight gradients of the last cell, and any that would follow it, to kAllReduce.
  bool should_overlap_all_reduce = false;
  // ZeRO-3. The lists have a cell for each layer, and need InsertWeightCollectives(). Like
  // `should_recompute_layers`, it disables the deferral of weight gradients.
  bool are_weights_sharded = false;

  int cells_per_segment() const { return is_wavefront ? layer_count : 1; }
};

// Builds the lists of all ranks of `partition`. Of P ranks, group rank p holds the activations of
// at most P - p micro-batches, and has deferred weight gradients of at most p more.
Schedule BuildTrainingSchedule(const StepPartition& partition, const ScheduleOptions& options);

// Returns options under which no segment of `partition` has a backward pass.
ScheduleOptions MakeForwardOnlyOptions(const StepPartition& partition, int layer_count,
                                       bool is_wavefront = false);

// Builds lists that contain only kForwardNoGrad, kSendState and kReceiveState.
Schedule BuildEvaluationSchedule(const StepPartition& partition, int layer_count,
                                 bool is_wavefront = false);

bool IsSend(ActionKind kind);
bool IsReceive(ActionKind kind);
inline bool IsMessage(ActionKind kind) { return IsSend(kind) || IsReceive(kind); }
// True for the transfers that all ranks post.
inline bool IsCollective(ActionKind kind) {
  return kind == ActionKind::kUnshard || kind == ActionKind::kReduceScatter;
}
// True if the cells of the action's segment run from the last layer to the first: for a backward
// pass, and a recomputation whose output no later layer reads.
inline bool RunsInBackwardOrder(const Action& action) {
  return action.kind == ActionKind::kInputGradient ||
         (action.kind == ActionKind::kRecompute && !action.should_keep_output_hidden_states);
}

// Returns the action's name in traces, such as "forward m0 s3 l0-12" (micro-batch 0, segment 3,
// layers [0, 12)) or "send-state m0 s4 l0-12 to 1".
std::string ToString(const Action& action);

}  // namespace baton
