#include "tests/dist/schedule/verifier.h"

#include <algorithm>
#include <expected>
#include <format>
#include <map>
#include <span>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "dist/schedule/simulator.h"

namespace baton::test {
namespace {

using enum ActionKind;

// In the order in which a cell passes through them, possibly skipping some.
enum class CellPhase { kNotStarted, kRecomputePending, kLive, kWeightGradientPending, kFinished };

// The status of a state or gradient that enters or leaves a cell.
enum class BufferStatus { kAbsent, kAvailable, kConsumed };

using enum CellPhase;
using enum BufferStatus;

struct CellId {
  int micro_batch_index;
  int segment_index;
  int layer;
  auto operator<=>(const CellId&) const = default;
};

struct CellRecord {
  bool has_backward_pass = false;
  bool has_gradient_from_next = false;
  bool has_gradient_to_previous = false;
  CellPhase phase = kNotStarted;
  BufferStatus incoming_state = kAbsent;
  BufferStatus outgoing_state = kAbsent;  // Used only if the next segment is on another rank.
  BufferStatus incoming_gradient = kAbsent;
  BufferStatus outgoing_gradient = kAbsent;  // Used only if the previous one is.
};

// Sets `value` to `next`, and returns true if it was `expected`.
template <typename T>
bool TryTransition(T& value, T expected, T next) {
  return std::exchange(value, next) == expected;
}

// Tracks the cells of one rank through its list. Each Apply function returns an error message, or
// an empty string if the action is valid.
class RankVerifier {
 public:
  RankVerifier(const StepPartition& partition, const ScheduleOptions& options, int rank)
      : partition_(partition), options_(options) {
    for (int i = 0; i < std::ssize(partition.micro_batches); ++i) {
      for (const SegmentRange& range : partition.micro_batches[i].segment_ranges) {
        if (range.rank == rank) AddCells(i, range);
      }
    }
  }

  std::string_view ApplyAction(const Action& action) {
    if (action.kind == kAllReduce) return "an all-reduce is valid only at the end of training";
    const int layers_per_cell = options_.layer_count / options_.cells_per_segment();
    if (action.cell.layer_end != action.cell.layer_begin + layers_per_cell)
      return "wrong layer range";
    // These two name the segment after the cell that they belong to.
    const bool is_at_cell_output = action.kind == kSendState || action.kind == kReceiveGradient;
    CellRecord* cell = FindCell(action.cell, is_at_cell_output ? -1 : 0);
    if (cell == nullptr) return "the cell does not belong to this rank";
    // The peer needs no check here: its own list must have the other side, on one of its cells.
    if (IsMessage(action.kind)) return ApplyMessage(action, *cell);
    if (action.has_gradient_from_next != cell->has_gradient_from_next ||
        action.has_gradient_to_previous != cell->has_gradient_to_previous) {
      return "wrong BPTT window boundary";
    }
    switch (action.kind) {
      case kRecompute:
        return ApplyRecompute(action, *cell);
      case kInputGradient:
        return ApplyInputGradient(action, *cell);
      case kWeightGradient:
        return ApplyWeightGradient(*cell);
      case kForward:
      case kForwardNoGrad:
        return ApplyForward(action, *cell);
      default:
        return "the action belongs to a schedule with sharded weights or layer recomputation";
    }
  }

  // Returns an error message if a cell has work or a send left, and otherwise an empty string.
  std::string FindUnfinishedCell() const {
    for (const auto& [id, cell] : cells_) {
      const bool is_left_to_all_reduce =
          cell.phase == kWeightGradientPending && options_.should_overlap_all_reduce;
      if ((cell.phase != kFinished && !is_left_to_all_reduce) ||
          cell.outgoing_state == kAvailable || cell.outgoing_gradient == kAvailable) {
        return std::format("m{} s{} l{} is unfinished", id.micro_batch_index, id.segment_index,
                           id.layer);
      }
    }
    return {};
  }

  const RankPeakUsage& usage() const { return usage_; }

 private:
  void AddCells(int micro_batch_index, const SegmentRange& range) {
    const int segment_count = partition_.micro_batches[micro_batch_index].segment_count();
    // Tests whether no gradient flows from `segment_index` to the segment before it.
    const auto is_window_boundary = [&](int segment_index) {
      return segment_index == 0 || segment_index == segment_count ||
             (options_.bptt_window > 0 &&
              (segment_count - segment_index) % options_.bptt_window == 0);
    };
    int first_with_backward = options_.first_loss_segment_indices.empty()
                                  ? 0
                                  : options_.first_loss_segment_indices[micro_batch_index];
    while (!is_window_boundary(first_with_backward)) --first_with_backward;
    for (int segment_index = range.begin; segment_index < range.end; ++segment_index) {
      const bool has_backward_pass = segment_index >= first_with_backward;
      for (int layer = 0; layer < options_.cells_per_segment(); ++layer) {
        cells_[{micro_batch_index, segment_index, layer}] = {
            .has_backward_pass = has_backward_pass,
            .has_gradient_from_next = has_backward_pass && !is_window_boundary(segment_index + 1),
            .has_gradient_to_previous = has_backward_pass && !is_window_boundary(segment_index),
            .incoming_state = segment_index == 0 ? kAvailable : kAbsent};
      }
    }
  }

  // Returns the record at the given offsets from `cell`, or null if it is not on this rank.
  CellRecord* FindCell(const Cell& cell, int segment_offset, int layer_offset = 0) {
    const auto entry = cells_.find({cell.micro_batch_index, cell.segment_index + segment_offset,
                                    cell.layer_begin + layer_offset});
    return entry == cells_.end() ? nullptr : &entry->second;
  }

  static std::string_view ApplyMessage(const Action& action, CellRecord& cell) {
    if (IsSend(action.kind)) {
      BufferStatus& buffer =
          action.kind == kSendState ? cell.outgoing_state : cell.outgoing_gradient;
      return TryTransition(buffer, kAvailable, kConsumed) ? "" : "there is nothing to send";
    }
    BufferStatus& buffer =
        action.kind == kReceiveState ? cell.incoming_state : cell.incoming_gradient;
    return TryTransition(buffer, kAbsent, kAvailable) ? "" : "the data was already received";
  }

  std::string_view ApplyForward(const Action& action, CellRecord& cell) {
    CellPhase phase = action.is_recomputed ? kRecomputePending : kFinished;
    if (action.kind == kForward) phase = kLive;
    if (!TryTransition(cell.phase, kNotStarted, phase)) return "the cell has already run";
    if (!TryTransition(cell.incoming_state, kAvailable, kConsumed))
      return "the input state has not arrived";
    if (cell.has_backward_pass != (phase != kFinished))
      return "the saved data does not match the need for a backward pass";
    if (phase == kLive) AddLiveCells(1);
    if (const CellRecord* below = FindCell(action.cell, 0, -1);
        below != nullptr && below->phase == kNotStarted) {
      return "the layer below has not run";
    }
    if (action.is_recomputed && !action.should_drop_state) SaveInputState(cell);
    const MicroBatch& micro_batch = partition_.micro_batches[action.cell.micro_batch_index];
    if (action.cell.segment_index + 1 < micro_batch.segment_count()) {
      CellRecord* next = FindCell(action.cell, 1);
      BufferStatus& output = next != nullptr ? next->incoming_state : cell.outgoing_state;
      output = kAvailable;
    }
    return {};
  }

  std::string_view ApplyRecompute(const Action& action, CellRecord& cell) {
    if (!TryTransition(cell.phase, kRecomputePending, kLive)) return "no recomputation is pending";
    if (!TryTransition(cell.incoming_state, kAvailable, kConsumed))
      return "the input state was dropped";
    --saved_state_count_;
    AddLiveCells(1);
    if (!action.should_keep_output_state) return {};
    CellRecord* next = FindCell(action.cell, 1);
    if (next == nullptr || next->phase != kRecomputePending || next->incoming_state == kAvailable)
      return "no cell needs the output state";
    SaveInputState(*next);
    return {};
  }

  std::string_view ApplyInputGradient(const Action& action, CellRecord& cell) {
    const bool is_deferred = action.should_defer_weight_gradient;
    if (!TryTransition(cell.phase, kLive, is_deferred ? kWeightGradientPending : kFinished))
      return "the cell has no activations";
    if (cell.has_gradient_from_next &&
        !TryTransition(cell.incoming_gradient, kAvailable, kConsumed)) {
      return "the gradient has not arrived";
    }
    if (const CellRecord* above = FindCell(action.cell, 0, 1);
        above != nullptr && above->phase < kWeightGradientPending) {
      return "the layer above has not run its backward pass";
    }
    AddLiveCells(-1);
    if (is_deferred)
      usage_.peak_deferred_cells = std::max(usage_.peak_deferred_cells, ++deferred_cell_count_);
    if (cell.has_gradient_to_previous) {
      CellRecord* previous = FindCell(action.cell, -1);
      BufferStatus& output =
          previous != nullptr ? previous->incoming_gradient : cell.outgoing_gradient;
      output = kAvailable;
    }
    return {};
  }

  std::string_view ApplyWeightGradient(CellRecord& cell) {
    --deferred_cell_count_;
    return TryTransition(cell.phase, kWeightGradientPending, kFinished)
               ? ""
               : "no weight gradient is deferred";
  }

  void SaveInputState(CellRecord& cell) {
    cell.incoming_state = kAvailable;
    usage_.peak_saved_states = std::max(usage_.peak_saved_states, ++saved_state_count_);
  }

  void AddLiveCells(int delta) {
    live_cell_count_ += delta;
    usage_.peak_live_cells = std::max(usage_.peak_live_cells, live_cell_count_);
  }

  const StepPartition& partition_;
  const ScheduleOptions& options_;
  std::map<CellId, CellRecord> cells_;
  int live_cell_count_ = 0;
  int deferred_cell_count_ = 0;
  int saved_state_count_ = 0;
  RankPeakUsage usage_;
};

// Returns the peaks of world rank `rank`, without its busy time, or the first error in its list.
std::expected<RankPeakUsage, std::string> VerifyActionList(const StepPartition& partition,
                                                           const ScheduleOptions& options, int rank,
                                                           std::span<const Action> actions,
                                                           bool is_training) {
  if (is_training) {
    if (actions.empty() || actions.back().kind != kAllReduce)
      return std::unexpected("the list does not end with an all-reduce");
    actions = actions.first(actions.size() - 1);
  }
  RankVerifier verifier(partition, options, rank);
  for (const Action& action : actions) {
    if (const std::string_view error = verifier.ApplyAction(action); !error.empty())
      return std::unexpected(std::format("{}: {}", ToString(action), error));
  }
  if (std::string error = verifier.FindUnfinishedCell(); !error.empty())
    return std::unexpected(std::move(error));
  return verifier.usage();
}

double GetDuration(const Action& action, const StepPartition& partition, const ActionCosts& costs) {
  if (IsMessage(action.kind)) return costs.message;
  const MicroBatch& micro_batch = partition.micro_batches[action.cell.micro_batch_index];
  const int sample_count = micro_batch.CountActiveSamples(action.cell.segment_index);
  if (action.kind == kWeightGradient) return sample_count * costs.weight_gradient;
  if (action.kind != kInputGradient) return sample_count * costs.forward;
  return sample_count *
         (costs.input_gradient + (action.should_defer_weight_gradient ? 0 : costs.weight_gradient));
}

VerificationResult VerifySchedule(const StepPartition& partition, const ScheduleOptions& options,
                                  const Schedule& schedule, const ActionCosts& costs,
                                  bool is_training) {
  if (std::ssize(schedule) != partition.rank_count)
    return {std::format("{} lists for {} ranks", schedule.size(), partition.rank_count)};
  VerificationResult result;
  for (int group_rank = 0; group_rank < partition.rank_count; ++group_rank) {
    const int rank = partition.first_rank + group_rank;
    const auto usage =
        VerifyActionList(partition, options, rank, schedule[group_rank], is_training);
    if (!usage) return {std::format("rank {}: {}", rank, usage.error())};
    result.rank_usages.push_back(*usage);
  }
  try {
    const SimulationResult simulation = SimulateSchedule(
        partition, schedule,
        [&](const Action& action) { return GetDuration(action, partition, costs); });
    result.total_time = simulation.total_time;
    result.idle_fraction = simulation.idle_fraction;
    for (int i = 0; i < partition.rank_count; ++i)
      result.rank_usages[i].busy_time = simulation.rank_usages[i].busy_time;
  } catch (const std::logic_error& error) {
    result.error = error.what();
  }
  return result;
}

}  // namespace

VerificationResult VerifyTrainingSchedule(const StepPartition& partition,
                                          const ScheduleOptions& options, const Schedule& schedule,
                                          const ActionCosts& costs) {
  return VerifySchedule(partition, options, schedule, costs, /*is_training=*/true);
}

VerificationResult VerifyEvaluationSchedule(const StepPartition& partition, int layer_count,
                                            const Schedule& schedule, bool is_wavefront) {
  return VerifySchedule(partition, MakeForwardOnlyOptions(partition, layer_count, is_wavefront),
                        schedule, {}, /*is_training=*/false);
}

}  // namespace baton::test
