// Assigns each row of a segment to a CAMELoT slot: the only serial part of the method. A bank is
// the slots of one KV head of one sample in one layer.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace baton {

// The entries of matched_slots that are not slots.
inline constexpr int64_t kNovelRow = -1;
inline constexpr int64_t kSkippedRow = -2;  // The row is not written.

// Slot and row indices are flattened over all banks.
struct SlotWrites {
  std::vector<int64_t> slot_indices;  // The slots that change, each once.
  // Per changed slot: 1 if its previous contents stay in its mean, 0 if it was evicted.
  std::vector<int64_t> keep_mask;
  std::vector<int64_t> row_indices;     // The rows whose slot no later row evicted.
  std::vector<int64_t> target_indices;  // Per such row: its slot, as an index into slot_indices.
};

// Processes each bank's rows in order. A row evicts the least recently used slot if it has no match
// or if an earlier row evicted its match.
//   matched_slots [bank_count, row_count]: the slot that each row matched, kNovelRow or kSkippedRow
//   lru_order [bank_count, slot_count]: the slots, least recently used first; updated in place
//
// Example: lru_order = [0 1 2] and matched_slots = [0 kNovelRow 1]. Row 0 merges into slot 0. Row 1
// evicts slot 1. Row 2's match is gone, so it evicts slot 2. keep_mask is [1 0 0].
SlotWrites AssignSlotWrites(std::span<const int64_t> matched_slots, std::span<int64_t> lru_order,
                            int64_t bank_count);

}  // namespace baton
