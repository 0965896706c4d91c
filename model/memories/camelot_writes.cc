#include "model/memories/camelot_writes.h"

#include <algorithm>

namespace baton {
namespace {

constexpr int64_t kNone = -1;

// One slot's accesses in the current segment.
struct SlotAccess {
  int64_t last_row = kNone;           // The last row that was assigned to it.
  int64_t last_evicting_row = kNone;  // The last row that evicted its contents.
  int64_t target_index = kNone;       // Its index in SlotWrites::slot_indices.
};

// Assigns each row of one bank to its matched slot, or evicts the least recently used slot if the
// row has no match or that slot was evicted. Updates `lru_order`, and appends to `writes` the rows
// that no later row evicts.
void AssignBankWrites(std::span<const int64_t> matched_slots, std::span<int64_t> lru_order,
                      int64_t bank, SlotWrites& writes) {
  const int64_t slot_count = std::ssize(lru_order);
  const int64_t row_count = std::ssize(matched_slots);
  std::vector<SlotAccess> accesses(slot_count);
  // An LRU queue with lazy deletion: the previous order, then the slot of each row. Only a slot's
  // last entry is live.
  std::vector<int64_t> queue(lru_order.begin(), lru_order.end());
  const auto is_live = [&](int64_t queue_index) {
    const int64_t slot = queue[queue_index];
    return slot != kSkippedRow &&
           accesses[slot].last_row == std::max(queue_index - slot_count, kNone);
  };
  int64_t queue_front = 0;
  for (int64_t row = 0; row < row_count; ++row) {
    int64_t slot = matched_slots[row];
    if (slot == kSkippedRow) {
      queue.push_back(slot);
      continue;
    }
    if (slot == kNovelRow || accesses[slot].last_evicting_row != kNone) {
      while (!is_live(queue_front)) ++queue_front;
      slot = queue[queue_front];
      accesses[slot].last_evicting_row = row;
    }
    accesses[slot].last_row = row;
    queue.push_back(slot);
  }
  for (int64_t i = queue_front, order_index = 0; i < std::ssize(queue); ++i) {
    if (is_live(i)) lru_order[order_index++] = queue[i];
  }

  for (int64_t row = 0; row < row_count; ++row) {
    const int64_t slot = queue[slot_count + row];
    if (slot == kSkippedRow) continue;
    SlotAccess& access = accesses[slot];
    if (row < access.last_evicting_row) continue;
    if (access.target_index == kNone) {
      access.target_index = std::ssize(writes.slot_indices);
      writes.slot_indices.push_back(bank * slot_count + slot);
      writes.keep_mask.push_back(access.last_evicting_row == kNone ? 1 : 0);
    }
    writes.row_indices.push_back(bank * row_count + row);
    writes.target_indices.push_back(access.target_index);
  }
}

}  // namespace

SlotWrites AssignSlotWrites(std::span<const int64_t> matched_slots, std::span<int64_t> lru_order,
                            int64_t bank_count) {
  const size_t row_count = matched_slots.size() / bank_count;
  const size_t slot_count = lru_order.size() / bank_count;
  SlotWrites writes;
  for (int64_t bank = 0; bank < bank_count; ++bank) {
    AssignBankWrites(matched_slots.subspan(bank * row_count, row_count),
                     lru_order.subspan(bank * slot_count, slot_count), bank, writes);
  }
  return writes;
}

}  // namespace baton
