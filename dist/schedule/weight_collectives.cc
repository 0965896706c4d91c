// As in messages.h, every action gets a time on one clock, and each list is sorted by it. All lists
// are then subsequences of one global order, so blocking transfers cannot deadlock.
#include "dist/schedule/weight_collectives.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "base/logging.h"

namespace baton {
namespace {

using enum ActionKind;

struct Round {
  int layer = 0;
  bool is_backward = false;
  bool operator==(const Round&) const = default;
};

// The order of actions within one unit of time.
enum class Phase { kUnshard, kCompute, kReduceScatter };

struct OrderedAction {
  std::pair<int64_t, Phase> time;
  Action action;
};

// Identifies a message by whether it is a gradient, and by its micro-batch, segment and layer.
using MessageKey = std::tuple<bool, int, int, int>;

struct RankProgress {
  int group_rank = 0;
  std::span<const Action> remaining_actions;  // Excludes the final kAllReduce.
  std::set<MessageKey> awaited_messages;      // Those that no rank has sent yet.
  std::vector<OrderedAction> ordered_actions;
  bool keeps_actions = true;

  void AppendAction(const OrderedAction& action) {
    if (keeps_actions) ordered_actions.push_back(action);
  }
};

MessageKey GetMessageKey(const Action& message) {
  const Cell& cell = message.cell;
  return {message.kind == kSendGradient || message.kind == kReceiveGradient, cell.micro_batch_index,
          cell.segment_index, cell.layer_begin};
}

class RoundScheduler {
 public:
  RoundScheduler(std::span<const Schedule> group_schedules, bool is_wavefront,
                 std::optional<int> only_rank)
      : is_wavefront_(is_wavefront) {
    for (const Schedule& schedule : group_schedules) {
      if (is_wavefront) max_lag_ = std::max(max_lag_, static_cast<int>(schedule.size()) - 1);
      for (int group_rank = 0; const ActionList& actions : schedule) {
        RankProgress& rank =
            ranks_.emplace_back(group_rank++, std::span(actions).first(actions.size() - 1));
        rank.keeps_actions = !only_rank || *only_rank + 1 == std::ssize(ranks_);
        for (const Action& action : actions) {
          if (IsReceive(action.kind)) rank.awaited_messages.insert(GetMessageKey(action));
        }
        PostMessages(rank, /*time=*/0);
      }
    }
  }

  Schedule Run() && {
    int64_t time = 0;
    for (Round previous{.layer = -1}; const std::optional<Round> round = ChooseRound(previous);) {
      AppendToAllRanks(kUnshard, *round, time, Phase::kUnshard);
      // When a wavefront reverses, the rank that ends last starts first.
      time += 1 + (round->is_backward != previous.is_backward ? max_lag_ : 0);
      RunRound(*round, time);
      previous = *round;
    }
    Schedule schedule;
    for (RankProgress& rank : ranks_) {
      CHECK(rank.remaining_actions.empty())
          << "invalid schedule: rank " << schedule.size() << " never gets the input of "
          << ToString(rank.remaining_actions.front());
      std::ranges::stable_sort(rank.ordered_actions, {}, &OrderedAction::time);
      schedule
          .emplace_back(std::from_range,
                        rank.ordered_actions | std::views::transform(&OrderedAction::action))
          .push_back({.kind = kAllReduce});
    }
    return schedule;
  }

 private:
  // Returns the round that the rank's next action needs, unless that action lacks its input.
  std::optional<Round> GetRequiredRound(const RankProgress& rank) const {
    if (rank.remaining_actions.empty()) return std::nullopt;
    const Action& action = rank.remaining_actions.front();
    const bool is_gradient = action.kind == kInputGradient;
    if (rank.awaited_messages.contains({is_gradient, action.cell.micro_batch_index,
                                        action.cell.segment_index + (is_gradient ? 1 : 0),
                                        is_wavefront_ ? action.cell.layer_begin : 0}))
      return std::nullopt;
    return Round{action.cell.layer_begin, RunsInBackwardOrder(action)};
  }

  // Continues through the layers in the same direction if any rank can. Otherwise forward passes
  // come first, so that ranks with shorter samples wait and then share the others' backward rounds.
  std::optional<Round> ChooseRound(Round previous) const {
    const Round successor{previous.layer + (previous.is_backward ? -1 : 1), previous.is_backward};
    const auto get_priority = [&](Round round) {
      return std::tuple(round == successor, !round.is_backward,
                        round.is_backward ? round.layer : -round.layer);
    };
    std::optional<Round> best;
    for (const RankProgress& rank : ranks_) {
      const std::optional<Round> round = GetRequiredRound(rank);
      if (round && (!best || get_priority(*round) > get_priority(*best))) best = round;
    }
    return best;
  }

  void RunRound(Round round, int64_t start_time) {
    bool has_gradient = false;
    // States flow to higher ranks and gradients to lower ones, so senders are visited first.
    for (size_t i = 0; i < ranks_.size(); ++i) {
      RankProgress& rank = ranks_[round.is_backward ? ranks_.size() - 1 - i : i];
      const int position = is_wavefront_ ? rank.group_rank : 0;
      const int64_t time = start_time + (round.is_backward ? max_lag_ - position : position);
      while (GetRequiredRound(rank) == round) {
        has_gradient |= rank.remaining_actions.front().kind == kInputGradient;
        rank.AppendAction({{time, Phase::kCompute}, rank.remaining_actions.front()});
        rank.remaining_actions = rank.remaining_actions.subspan(1);
        PostMessages(rank, time);
      }
      rank.AppendAction({{time, Phase::kCompute}, MakeLayerAction(kReshard, round)});
    }
    if (has_gradient)
      AppendToAllRanks(kReduceScatter, round, start_time + max_lag_, Phase::kReduceScatter);
  }

  // Advances to the rank's next compute action. Each send that it passes is posted at `time`,
  // together with the peer's receive.
  void PostMessages(RankProgress& rank, int64_t time) {
    std::span<const Action>& actions = rank.remaining_actions;
    for (; !actions.empty() && IsMessage(actions.front().kind); actions = actions.subspan(1)) {
      const Action& send = actions.front();
      if (!IsSend(send.kind)) continue;
      RankProgress& peer = ranks_[send.peer_rank];
      rank.AppendAction({{time, Phase::kCompute}, send});
      peer.AppendAction({{time, Phase::kCompute},
                         {.kind = send.kind == kSendState ? kReceiveState : kReceiveGradient,
                          .cell = send.cell,
                          .peer_rank = static_cast<int>(&rank - ranks_.data())}});
      peer.awaited_messages.erase(GetMessageKey(send));
    }
  }

  static Action MakeLayerAction(ActionKind kind, Round round) {
    return {.kind = kind, .cell = {.layer_begin = round.layer, .layer_end = round.layer + 1}};
  }

  void AppendToAllRanks(ActionKind kind, Round round, int64_t time, Phase phase) {
    for (RankProgress& rank : ranks_)
      rank.AppendAction({{time, phase}, MakeLayerAction(kind, round)});
  }

  bool is_wavefront_;
  int max_lag_ = 0;                  // In rounds, between the two ends of a wavefront.
  std::vector<RankProgress> ranks_;  // By world rank.
};

}  // namespace

Schedule InsertWeightCollectives(std::span<const Schedule> group_schedules, bool is_wavefront,
                                 std::optional<int> only_rank) {
  return RoundScheduler(group_schedules, is_wavefront, only_rank).Run();
}

}  // namespace baton
