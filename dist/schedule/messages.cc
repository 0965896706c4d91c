#include "dist/schedule/messages.h"

#include <algorithm>

namespace baton {
namespace {

// Returns the sends and receives of each group rank, ordered by sender.
std::vector<Timeline> CollectMessages(const StepPartition& partition,
                                      const std::vector<Timeline>& timelines) {
  using enum ActionKind;
  std::vector<Timeline> messages(partition.rank_count);
  for (int group_rank = 0; group_rank < partition.rank_count; ++group_rank) {
    const int sender = partition.first_rank + group_rank;
    for (const auto& [action, end_time] : timelines[group_rank]) {
      const MicroBatch& micro_batch = partition.micro_batches[action.cell.micro_batch_index];
      const int segment_index = action.cell.segment_index;
      const bool has_state = (action.kind == kForward || action.kind == kForwardNoGrad) &&
                             segment_index + 1 < micro_batch.segment_count();
      const bool has_gradient = action.kind == kInputGradient && action.has_gradient_to_previous;
      if (!has_state && !has_gradient) continue;
      const int receiver =
          micro_batch.GetOwnerRank(has_state ? segment_index + 1 : segment_index - 1);
      if (receiver == sender) continue;

      Cell cell = action.cell;  // A message names the segment that the state enters.
      if (has_state) ++cell.segment_index;
      const Action send = {
          .kind = has_state ? kSendState : kSendGradient, .cell = cell, .peer_rank = receiver};
      const Action receive = {
          .kind = has_state ? kReceiveState : kReceiveGradient, .cell = cell, .peer_rank = sender};
      messages[group_rank].push_back({send, end_time});
      messages[receiver - partition.first_rank].push_back({receive, end_time});
    }
  }
  return messages;
}

}  // namespace

Schedule InsertMessages(const StepPartition& partition, const std::vector<Timeline>& timelines) {
  std::vector<Timeline> messages = CollectMessages(partition, timelines);
  Schedule schedule(partition.rank_count);
  for (int group_rank = 0; group_rank < partition.rank_count; ++group_rank) {
    // The sort and the merge are stable: at equal times, compute precedes messages, which are
    // ordered by sender.
    std::ranges::stable_sort(messages[group_rank], {}, &TimedAction::end_time);
    Timeline merged(timelines[group_rank].size() + messages[group_rank].size());
    std::ranges::merge(timelines[group_rank], messages[group_rank], merged.begin(), {},
                       &TimedAction::end_time, &TimedAction::end_time);
    schedule[group_rank].reserve(merged.size() + 1);  // One more for kAllReduce.
    for (const TimedAction& timed : merged) schedule[group_rank].push_back(timed.action);
  }
  return schedule;
}

}  // namespace baton
