// CAMELoT's slots in one layer, which hold running means of keys and values. A bank is the slots of
// one KV head of one sample.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/ops/nearest_keys.h"
#include "model/hooks/memory_spec.h"

namespace baton {

// A view of a layer's state tensors. Its methods take and return no gradients.
class SlotTable {
 public:
  // The state tensors, each [batch_size, kv_head_count, slot_count, head_dim or 1]. Empty slots are
  // filled in index order.
  enum StatePart {
    kUnitKeys,  // The keys, divided by their L2 norms.
    kKeyNorms,
    kValues,
    kCounts,    // The number of rows in each slot's mean.
    kLruOrder,  // The slot indices, least recently used first.
    kStatePartCount
  };

  static std::vector<StateSpec> DeclareStates(int64_t layer, int64_t kv_head_count,
                                              int64_t slot_count, int64_t head_dim);

  // Views the table_index-th group of kStatePartCount tensors in `state`.
  SlotTable(std::span<const at::Tensor> state, size_t table_index);

  // Turns tensors of zeros into an empty table.
  void InitializeLruOrder() const;

  KeyBanks GetKeyBanks() const;
  // [bank_count, slot_count, head_dim]
  const at::Tensor& values() const { return parts_[kValues]; }

  // Returns the slot with the highest cosine similarity to each of `keys`, [bank_count, row_count,
  // head_dim], and that similarity. Both are [bank_count, row_count].
  NearestKeys MatchKeys(const at::Tensor& keys) const;
  // Returns the keys and values of slots [bank_count, row_count], as [bank_count, row_count, 2,
  // head_dim].
  at::Tensor ReadBankSlots(const at::Tensor& slots) const;

  // Merges a segment's rows into the running means, and updates the LRU order. It synchronizes with
  // the device, because the host assigns the slots.
  //   pairs [bank_count, row_count, 2, head_dim]: the rows' keys and values
  //   matched_slots [bank_count, row_count]: as for AssignSlotWrites()
  void MergeRows(const at::Tensor& pairs, const at::Tensor& matched_slots) const;

 private:
  // Returns [bank_count * slot_count, head_dim or 1], which the next two functions index.
  at::Tensor GetFlatPart(StatePart part) const {
    return parts_[part].view({-1, parts_[part].size(2)});
  }
  // Returns the keys and values of the slots `indices`, [index count, 2, head_dim].
  at::Tensor ReadSlots(const at::Tensor& indices) const;
  // Overwrites the slots `indices` with `pairs`, in the shape of ReadSlots(), and `counts`.
  void WriteSlots(const at::Tensor& indices, const at::Tensor& pairs,
                  const at::Tensor& counts) const;

  std::vector<at::Tensor> parts_;  // Each [bank_count, slot_count, head_dim or 1].
};

}  // namespace baton
