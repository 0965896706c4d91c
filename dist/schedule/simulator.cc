#include "dist/schedule/simulator.h"

#include <algorithm>
#include <deque>
#include <format>
#include <limits>
#include <map>
#include <numeric>
#include <ranges>
#include <string>
#include <utility>

#include "base/logging.h"

namespace baton {
namespace {

using enum ActionKind;

struct RankClock {
  size_t next_action_index = 0;
  double compute_time = 0;        // When the rank's latest compute action ends.
  double communication_time = 0;  // When its latest message ends.
  double busy_time = 0;
  // When received data is available, by the cell that reads it.
  std::map<Cell, double> state_arrival_times;
  std::map<Cell, double> gradient_arrival_times;
  // From each kUnshard to its kReshard: the layer, and when its weights are available.
  std::deque<std::pair<int, double>> gathered_layers;
  double reduce_scatter_time = 0;  // When the latest one ends.
};

// Returns when the message that `cell` reads is available, or 0. It may cover more layers.
double GetArrivalTime(const std::map<Cell, double>& arrival_times, Cell cell) {
  cell.layer_end = std::numeric_limits<int>::max();
  const auto next = arrival_times.upper_bound(cell);
  if (next == arrival_times.begin()) return 0;
  const auto& [message, time] = *std::prev(next);
  const bool covers_cell = message.micro_batch_index == cell.micro_batch_index &&
                           message.segment_index == cell.segment_index &&
                           message.layer_end > cell.layer_begin;
  return covers_cell ? time : 0;
}

bool IsStateMessage(const Action& action) {
  return action.kind == kSendState || action.kind == kReceiveState;
}

// Treats every message as a rendezvous of its two ranks. That detects deadlocks, and it visits the
// actions in an order in which the times of non-blocking messages can be computed too.
class Simulator {
 public:
  Simulator(const StepPartition& partition, const Schedule& schedule,
            const DurationFunction& get_duration)
      : partition_(partition),
        schedule_(schedule),
        get_duration_(get_duration),
        clocks_(partition.rank_count) {}

  // Returns each group rank's clock at the end of its list.
  std::vector<RankClock> Run() && {
    std::vector<int> runnable_ranks(partition_.rank_count);
    std::ranges::iota(runnable_ranks, 0);
    while (!runnable_ranks.empty()) {
      const int group_rank = runnable_ranks.back();
      runnable_ranks.pop_back();
      const Action* message = RunUntilMessage(group_rank);
      if (message == nullptr) continue;
      if (IsCollective(message->kind)) {
        if (TryRunCollective(*message))
          runnable_ranks.assign_range(std::views::iota(0, partition_.rank_count));
        continue;
      }
      const int peer = message->peer_rank - partition_.first_rank;
      CHECK(peer >= 0 && peer < partition_.rank_count)
          << "invalid schedule: the peer is outside the group: " << DescribeRank(group_rank);
      const Action* peer_message = RunUntilMessage(peer);
      if (peer_message == nullptr ||
          peer_message->peer_rank != partition_.first_rank + group_rank ||
          IsSend(message->kind) == IsSend(peer_message->kind)) {
        continue;
      }
      CHECK(message->cell == peer_message->cell &&
            IsStateMessage(*message) == IsStateMessage(*peer_message))
          << "invalid schedule: mismatch between " << DescribeRank(group_rank) << " and "
          << DescribeRank(peer);
      if (IsSend(message->kind)) {
        RunTransfer(*message, clocks_[group_rank], clocks_[peer]);
      } else {
        RunTransfer(*message, clocks_[peer], clocks_[group_rank]);
      }
      runnable_ranks.insert(runnable_ranks.end(), {group_rank, peer});
    }
    std::string blocked_ranks;
    for (int group_rank = 0; group_rank < partition_.rank_count; ++group_rank) {
      if (RunUntilMessage(group_rank) != nullptr)
        blocked_ranks += "\n  " + DescribeRank(group_rank);
    }
    CHECK(blocked_ranks.empty()) << "invalid schedule: deadlock:" << blocked_ranks;
    return std::move(clocks_);
  }

 private:
  std::string DescribeRank(int group_rank) const {
    return std::format("rank {} at {}", partition_.first_rank + group_rank,
                       ToString(schedule_[group_rank][clocks_[group_rank].next_action_index]));
  }

  // Runs the rank's compute actions, and returns its next transfer, or null at the end of its list.
  const Action* RunUntilMessage(int group_rank) {
    RankClock& clock = clocks_[group_rank];
    const ActionList& actions = schedule_[group_rank];
    for (; clock.next_action_index < actions.size(); ++clock.next_action_index) {
      const Action& action = actions[clock.next_action_index];
      if (action.kind == kAllReduce || action.kind == kReduceScatter)
        clock.compute_time = std::max(clock.compute_time, clock.reduce_scatter_time);
      if (IsMessage(action.kind) || IsCollective(action.kind)) return &action;
      if (action.kind == kAllReduce) continue;
      if (action.kind == kReshard || !clock.gathered_layers.empty()) {
        CHECK(!clock.gathered_layers.empty() &&
              clock.gathered_layers.front().first == action.cell.layer_begin)
            << "invalid schedule: the layer is not gathered: " << DescribeRank(group_rank);
        clock.compute_time = std::max(clock.compute_time, clock.gathered_layers.front().second);
      }
      if (action.kind == kReshard) {
        clock.gathered_layers.pop_front();
        continue;
      }
      const auto& arrival_times =
          action.kind == kInputGradient ? clock.gradient_arrival_times : clock.state_arrival_times;
      clock.compute_time = std::max(clock.compute_time, GetArrivalTime(arrival_times, action.cell));
      const double duration = get_duration_(action);
      clock.compute_time += duration;
      clock.busy_time += duration;
    }
    return nullptr;
  }

  // Returns false unless all ranks have reached `collective`.
  bool TryRunCollective(const Action& collective) {
    double start_time = 0;
    for (int group_rank = 0; group_rank < partition_.rank_count; ++group_rank) {
      const Action* transfer = RunUntilMessage(group_rank);
      if (transfer == nullptr || *transfer != collective) return false;
      const RankClock& clock = clocks_[group_rank];
      start_time = std::max({start_time, clock.compute_time, clock.communication_time});
    }
    const double end_time = start_time + get_duration_(collective);
    for (RankClock& clock : clocks_) {
      clock.communication_time = end_time;
      if (collective.kind == kUnshard) {
        clock.gathered_layers.emplace_back(collective.cell.layer_begin, end_time);
      } else {
        clock.reduce_scatter_time = end_time;
      }
      ++clock.next_action_index;
    }
    return true;
  }

  // A transfer starts once both ranks have posted it and finished their earlier transfers.
  void RunTransfer(const Action& message, RankClock& sender, RankClock& receiver) const {
    const double start_time = std::max({sender.compute_time, sender.communication_time,
                                        receiver.compute_time, receiver.communication_time});
    const double end_time = get_duration_(message) + start_time;
    sender.communication_time = receiver.communication_time = end_time;
    Cell consumer = message.cell;
    if (IsStateMessage(message)) {
      receiver.state_arrival_times[consumer] = end_time;
    } else {
      --consumer.segment_index;
      receiver.gradient_arrival_times[consumer] = end_time;
    }
    ++sender.next_action_index;
    ++receiver.next_action_index;
  }

  const StepPartition& partition_;
  const Schedule& schedule_;
  const DurationFunction& get_duration_;
  std::vector<RankClock> clocks_;
};

}  // namespace

SimulationResult SimulateSchedule(const StepPartition& partition, const Schedule& schedule,
                                  const DurationFunction& get_duration) {
  SimulationResult result;
  double total_busy_time = 0;
  for (const RankClock& clock : Simulator(partition, schedule, get_duration).Run()) {
    result.total_time = std::max(result.total_time, clock.compute_time);
    result.rank_usages.push_back({clock.busy_time});
    total_busy_time += clock.busy_time;
  }
  if (result.total_time > 0)
    result.idle_fraction = 1 - total_busy_time / (result.total_time * partition.rank_count);
  return result;
}

}  // namespace baton
