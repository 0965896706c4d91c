// A discrete-event simulation of one step.
//
// A task is one rank's segment range of one micro-batch. BPTT window boundaries divide it into
// chunks. With 8 segments, two ranks and bptt_window = 3:
//
//   segment_index    0  1   2  3   4   5  6  7
//   BPTT windows    [----] [--------] [-------]
//   tasks           [--rank 0---] [--rank 1---]
//   chunks          [-a--] [-b--] [c] [---d---]
//
// Chunks a, c and d end where their window ends, so each runs its backward pass directly after its
// forward pass. Chunk b is suspended until c's gradient arrives from rank 1.
#include "dist/schedule/compute_order.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <queue>
#include <ranges>
#include <span>
#include <utility>

namespace baton {
namespace {

using enum ActionKind;

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

template <typename T>
using MinHeap = std::priority_queue<T, std::vector<T>, std::greater<>>;

struct Task {
  int micro_batch_index = 0;
  int range_index = 0;  // Into MicroBatch::segment_ranges.
  int layer = 0;        // In a wavefront each layer is a separate task. Otherwise this is 0.
  auto operator<=>(const Task&) const = default;
};

// The segments [begin, end) within which the state's gradient flows.
struct BpttWindow {
  int begin = 0;
  int end = 0;
};

// The segments [begin, end) that a task shares with one BPTT window. Those from `first_live` on
// save their activations in the forward pass, and the earlier ones are recomputed.
struct Chunk {
  int begin = 0;
  int first_live = 0;
  int end = 0;
};

struct GradientArrival {
  int64_t time = 0;
  Task task;  // The receiver.
  auto operator<=>(const GradientArrival&) const = default;
};

struct DeferredCell {
  Task task;
  int segment_index = 0;
};

struct Wakeup {
  int64_t time = 0;
  int group_rank = 0;
  auto operator<=>(const Wakeup&) const = default;
};

struct RankQueues {
  int64_t clock = 0;
  int in_flight_count = 0;      // Micro-batches that the rank has started and not finished.
  int64_t live_cell_count = 0;  // Cells that hold activations from their first forward pass.
  // Started strictly in order, so that later micro-batches cannot use up the in-flight limit before
  // the oldest one has started.
  std::deque<Task> forward_tasks;
  // Micro-batches that lie entirely on this rank block no other rank, so they fill idle time.
  std::deque<Task> local_tasks;
  MinHeap<GradientArrival> gradient_arrivals;
  std::deque<DeferredCell> deferred_cells;  // Oldest first.
};

class ListScheduler {
 public:
  ListScheduler(const StepPartition& partition, const ScheduleOptions& options)
      : partition_(partition),
        options_(options),
        cells_per_segment_(options.cells_per_segment()),
        ranks_(partition.rank_count),
        timelines_(partition.rank_count) {
    for (int i = 0; i < std::ssize(partition.micro_batches); ++i) {
      const int range_count = static_cast<int>(partition.micro_batches[i].segment_ranges.size());
      // The first range starts from the initial state, which is available at time 0.
      auto& arrival_times =
          state_arrival_times_.emplace_back(range_count * cells_per_segment_, kNever);
      std::fill_n(arrival_times.begin(), cells_per_segment_, 0);
      for (int range_index = 0; range_index < range_count; ++range_index) {
        RankQueues& rank = GetRankQueues({i, range_index});
        std::deque<Task>& queue = range_count == 1 ? rank.local_tasks : rank.forward_tasks;
        for (int layer = 0; layer < cells_per_segment_; ++layer)
          queue.push_back({i, range_index, layer});
      }
    }
  }

  std::vector<Timeline> Run() && {
    for (int group_rank = 0; group_rank < partition_.rank_count; ++group_rank)
      wakeups_.push({0, group_rank});
    while (!wakeups_.empty()) {
      const auto [now, group_rank] = wakeups_.top();
      wakeups_.pop();
      if (ranks_[group_rank].clock <= now && TryScheduleWork(group_rank, now))
        wakeups_.push({ranks_[group_rank].clock, group_rank});
    }
    return std::move(timelines_);
  }

 private:
  const MicroBatch& GetMicroBatch(Task task) const {
    return partition_.micro_batches[task.micro_batch_index];
  }
  const SegmentRange& GetRange(Task task) const {
    return GetMicroBatch(task).segment_ranges[task.range_index];
  }
  int GetGroupRank(Task task) const { return GetRange(task).rank - partition_.first_rank; }
  RankQueues& GetRankQueues(Task task) { return ranks_[GetGroupRank(task)]; }

  int64_t& GetStateArrivalTime(Task task) {
    return state_arrival_times_[task.micro_batch_index]
                               [task.range_index * cells_per_segment_ + task.layer];
  }

  Cell GetCell(Task task, int segment_index) const {
    const int layer_end = cells_per_segment_ > 1 ? task.layer + 1 : options_.layer_count;
    return {task.micro_batch_index, segment_index, task.layer, layer_end};
  }

  // Returns the window that contains `segment_index`.
  BpttWindow GetBpttWindow(Task task, int segment_index) const {
    const int segment_count = GetMicroBatch(task).segment_count();
    const int length = options_.bptt_window;
    if (length == 0) return {0, segment_count};
    const int end = segment_count - (segment_count - 1 - segment_index) / length * length;
    return {std::max(0, end - length), end};
  }

  // Returns true if the window of `segment_index` extends past the first segment with a loss.
  bool HasBackwardPass(Task task, int segment_index) const {
    return options_.first_loss_segment_indices.empty() ||
           GetBpttWindow(task, segment_index).end >
               options_.first_loss_segment_indices[task.micro_batch_index];
  }

  // Schedules the most urgent work that is ready at `now`. Returns false if there is none.
  bool TryScheduleWork(int group_rank, int64_t now) {
    RankQueues& rank = ranks_[group_rank];
    // With sharded weights all ranks visit the layers in one order, so a wavefront can't interleave
    // its micro-batches.
    const bool is_sequential = options_.are_weights_sharded && options_.is_wavefront;
    // As in 1F1B's warm-up.
    const int in_flight_limit = is_sequential ? 1 : partition_.rank_count - group_rank;
    if (TryScheduleForward(rank, rank.forward_tasks, in_flight_limit, now)) return true;
    if (!rank.gradient_arrivals.empty() && rank.gradient_arrivals.top().time <= now) {
      const Task task = rank.gradient_arrivals.top().task;
      rank.gradient_arrivals.pop();
      FinishTask(task, now);
      return true;
    }
    // With recomputation a suspended task holds only states, so uneven lengths can get some slack.
    const int relaxed_limit =
        options_.should_recompute && !is_sequential ? 2 * in_flight_limit : in_flight_limit;
    if (TryScheduleForward(rank, rank.forward_tasks, relaxed_limit, now)) return true;
    if (TryScheduleForward(rank, rank.local_tasks, relaxed_limit, now)) return true;
    if (rank.deferred_cells.empty()) return false;
    ScheduleOldestWeightGradient(rank);
    return true;
  }

  // Schedules the first task of `queue` if its input state has arrived and the limit allows.
  bool TryScheduleForward(RankQueues& rank, std::deque<Task>& queue, int in_flight_limit,
                          int64_t now) {
    if (queue.empty()) return false;
    const Task task = queue.front();
    if (GetStateArrivalTime(task) > now) return false;
    if (task.layer == 0 && rank.in_flight_count >= in_flight_limit) return false;
    queue.pop_front();
    StartTask(task, now);
    return true;
  }

  // Schedules the task's forward pass, and each backward pass that needs no other rank's gradient.
  void StartTask(Task task, int64_t now) {
    const SegmentRange& range = GetRange(task);
    if (task.layer == 0) ++GetRankQueues(task).in_flight_count;
    for (int begin = range.begin, end = 0; begin < range.end; begin = end) {
      end = std::min(GetBpttWindow(task, begin).end, range.end);
      ScheduleChunkForward(task, begin, end, now);
    }
    const bool needs_peer_gradient =
        HasBackwardPass(task, range.end - 1) && GetBpttWindow(task, range.end - 1).end > range.end;
    if (task.layer + 1 < cells_per_segment_ || needs_peer_gradient) return;
    for (; task.layer >= 0; --task.layer) FinishTask(task, now);
  }

  // Schedules the forward pass of the chunk [begin, end). Its backward pass, if any, follows
  // directly or is suspended until FinishTask().
  void ScheduleChunkForward(Task task, int begin, int end, int64_t now) {
    RankQueues& rank = GetRankQueues(task);
    const bool has_backward_pass = HasBackwardPass(task, begin);
    const bool is_suspended = cells_per_segment_ > 1 || GetBpttWindow(task, begin).end > end;
    int64_t live_count = has_backward_pass ? end - begin : 0;
    if (options_.should_recompute) {
      // A suspended chunk must leave enough of the budget for other chunks to recompute.
      const int64_t budget = int64_t{options_.max_live_segments} * cells_per_segment_ -
                             rank.live_cell_count -
                             (is_suspended ? options_.recompute_interval : 0);
      live_count = std::clamp<int64_t>(budget, 0, live_count);
    }
    const Chunk chunk{begin, static_cast<int>(end - live_count), end};
    rank.live_cell_count += live_count;
    for (int segment_index = begin; segment_index < end; ++segment_index) {
      const bool is_live = segment_index >= chunk.first_live;
      Action& action = AppendAction(is_live ? kForward : kForwardNoGrad, task, segment_index, now);
      action.is_recomputed = has_backward_pass && !is_live;
      action.should_drop_state =
          action.is_recomputed && (segment_index - begin) % options_.recompute_interval != 0;
    }
    if (end == GetRange(task).end && end < GetMicroBatch(task).segment_count()) {
      const Task next_task{task.micro_batch_index, task.range_index + 1, task.layer};
      GetStateArrivalTime(next_task) = rank.clock;
      wakeups_.push({rank.clock, GetGroupRank(next_task)});
    }
    if (!has_backward_pass) return;
    if (is_suspended) {
      suspended_chunks_[task].push_back(chunk);
    } else {
      ScheduleChunkBackward(task, chunk, now);
    }
  }

  // Schedules the task's suspended backward passes, whose gradient is available at `ready_time`.
  void FinishTask(Task task, int64_t ready_time) {
    if (const auto chunks = suspended_chunks_.extract(task)) {
      for (const Chunk& chunk : chunks.mapped() | std::views::reverse)
        ScheduleChunkBackward(task, chunk, ready_time);
    }
    if (task.layer == 0) --GetRankQueues(task).in_flight_count;
  }

  // For the chunk [0, 5) with first_live = 4 and recompute_interval = 2, the order is
  //   B4  R2 R3 B3 B2  R0 R1 B1 B0      (B: kInputGradient, R: kRecompute).
  void ScheduleChunkBackward(Task task, const Chunk& chunk, int64_t ready_time) {
    RankQueues& rank = GetRankQueues(task);
    const bool has_gradient_to_send = GetBpttWindow(task, chunk.begin).begin < chunk.begin;
    // Deferring the weight gradients of the chunk's first cells lets the previous rank start
    // sooner.
    const int64_t defer_count =
        has_gradient_to_send ? options_.max_deferred_cells - std::ssize(rank.deferred_cells) : 0;
    int first_live = chunk.first_live;
    for (int segment_index = chunk.end - 1; segment_index >= chunk.begin; --segment_index) {
      const int offset = segment_index - chunk.begin;
      if (segment_index < first_live) {
        first_live = segment_index - offset % options_.recompute_interval;
        ScheduleRecompute(task, first_live, segment_index + 1);
      }
      const bool should_defer = offset < defer_count;
      AppendAction(kInputGradient, task, segment_index, ready_time, should_defer);
      if (should_defer) rank.deferred_cells.push_back({task, segment_index});
    }
    rank.live_cell_count -= chunk.end - chunk.first_live;
    if (!has_gradient_to_send) return;

    const Task previous_task{task.micro_batch_index, task.range_index - 1, task.layer};
    GetRankQueues(previous_task).gradient_arrivals.push({rank.clock, previous_task});
    wakeups_.push({rank.clock, GetGroupRank(previous_task)});
    // A later rank holds fewer activations, so it can keep more weight gradients deferred. But the
    // next chunk must be able to defer its own.
    const int cell_count = chunk.end - chunk.begin;
    const int max_remaining_count =
        std::clamp(options_.max_deferred_cells - cell_count, 0, GetGroupRank(task) * cell_count);
    while (std::ssize(rank.deferred_cells) > max_remaining_count)
      ScheduleOldestWeightGradient(rank);
  }

  void ScheduleOldestWeightGradient(RankQueues& rank) {
    const auto [task, segment_index] = rank.deferred_cells.front();
    rank.deferred_cells.pop_front();
    AppendAction(kWeightGradient, task, segment_index, /*ready_time=*/0);
  }

  // Makes the activations of the task's segments [begin, end) available.
  void ScheduleRecompute(Task task, int begin, int end) {
    Timeline& timeline = timelines_[GetGroupRank(task)];
    if (const Action& last_action = timeline.back().action;
        last_action.is_recomputed && last_action.cell == GetCell(task, end - 1)) {
      // Nothing has run since their first forward pass, so that pass can save the activations.
      for (auto& [action, end_time] : std::span(timeline).last(end - begin)) {
        action.kind = kForward;
        action.is_recomputed = action.should_drop_state = false;
      }
      return;
    }
    // Recomputation needs no gradient, so it runs while the rank would otherwise wait for one.
    for (int segment_index = begin; segment_index < end; ++segment_index) {
      Action& action = AppendAction(kRecompute, task, segment_index, /*ready_time=*/0);
      action.should_keep_output_state = segment_index + 1 < end;
    }
  }

  // Appends an action that starts no earlier than `ready_time`, and advances the rank's clock.
  Action& AppendAction(ActionKind kind, Task task, int segment_index, int64_t ready_time,
                       bool should_defer_weight_gradient = false) {
    Action action = {.kind = kind,
                     .should_defer_weight_gradient = should_defer_weight_gradient,
                     .cell = GetCell(task, segment_index)};
    if (HasBackwardPass(task, segment_index)) {
      const BpttWindow window = GetBpttWindow(task, segment_index);
      action.has_gradient_from_next = segment_index + 1 < window.end;
      action.has_gradient_to_previous = segment_index > window.begin;
    }
    // A complete backward pass computes both the input gradient and the weight gradient.
    const int64_t pass_count = kind == kInputGradient && !should_defer_weight_gradient ? 2 : 1;
    int64_t& clock = GetRankQueues(task).clock;
    clock = std::max(clock, ready_time) +
            pass_count * GetMicroBatch(task).CountActiveSamples(segment_index);
    return timelines_[GetGroupRank(task)].emplace_back(TimedAction{action, clock}).action;
  }

  const StepPartition& partition_;
  const ScheduleOptions& options_;
  int cells_per_segment_;
  std::vector<RankQueues> ranks_;    // By group rank.
  std::vector<Timeline> timelines_;  // By group rank.
  // By micro-batch, then by range and layer: when a task's input state is available.
  std::vector<std::vector<int64_t>> state_arrival_times_;
  std::map<Task, std::vector<Chunk>> suspended_chunks_;
  MinHeap<Wakeup> wakeups_;
};

}  // namespace

std::vector<Timeline> OrderComputeActions(const StepPartition& partition,
                                          const ScheduleOptions& options) {
  return ListScheduler(partition, options).Run();
}

}  // namespace baton
