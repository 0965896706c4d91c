#include "model/memories/camelot_slots.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include "model/memories/camelot_writes.h"

namespace baton {
namespace {

at::Tensor ComputeKeyNorms(const at::Tensor& keys) {
  return at::linalg_vector_norm(keys, 2, {-1}, /*keepdim=*/true).clamp_min(1e-12);
}

}  // namespace

std::vector<StateSpec> SlotTable::DeclareStates(int64_t layer, int64_t kv_head_count,
                                                int64_t slot_count, int64_t head_dim) {
  std::vector<StateSpec> states;
  for (int part = 0; part < kStatePartCount; ++part) {
    const bool has_head_dim = part == kUnitKeys || part == kValues;
    states.push_back({.shape = {kv_head_count, slot_count, has_head_dim ? head_dim : 1},
                      .read_layer = layer,
                      .write_layer = layer,
                      .has_gradient = false,
                      .is_updated_in_place = true});
  }
  return states;
}

SlotTable::SlotTable(std::span<const at::Tensor> state, size_t table_index) {
  for (const at::Tensor& part : state.subspan(table_index * kStatePartCount, kStatePartCount)) {
    parts_.push_back(part.view({-1, part.size(2), part.size(3)}));
  }
}

void SlotTable::InitializeLruOrder() const {
  const at::Tensor& lru_order = parts_[kLruOrder];
  lru_order.copy_(at::arange(lru_order.size(1), lru_order.options()).unsqueeze(1));
}

KeyBanks SlotTable::GetKeyBanks() const {
  return {.keys = parts_[kUnitKeys],
          .counts = parts_[kCounts].squeeze(2).gt(0).sum(1),
          .scales = parts_[kKeyNorms].squeeze(2)};
}

NearestKeys SlotTable::MatchKeys(const at::Tensor& keys) const {
  KeyBanks unit_keys = GetKeyBanks();
  unit_keys.scales.reset();
  const auto [similarities, slots] = FindNearestKeys(keys / ComputeKeyNorms(keys), unit_keys, 1);
  return {similarities.squeeze(2), slots.squeeze(2)};
}

at::Tensor SlotTable::ReadBankSlots(const at::Tensor& slots) const {
  const at::Tensor bank_indices = at::arange(slots.size(0), slots.options()).unsqueeze(1);
  return ReadSlots(slots.add(bank_indices, values().size(1)).flatten()).unflatten(0, slots.sizes());
}

at::Tensor SlotTable::ReadSlots(const at::Tensor& indices) const {
  const auto select_part = [&](StatePart part) {
    return GetFlatPart(part).index_select(0, indices);
  };
  return at::stack({select_part(kUnitKeys) * select_part(kKeyNorms), select_part(kValues)}, 1);
}

void SlotTable::WriteSlots(const at::Tensor& indices, const at::Tensor& pairs,
                           const at::Tensor& counts) const {
  const at::Tensor key_norms = ComputeKeyNorms(pairs.select(1, 0));
  GetFlatPart(kUnitKeys).index_copy_(0, indices, pairs.select(1, 0) / key_norms);
  GetFlatPart(kKeyNorms).index_copy_(0, indices, key_norms);
  GetFlatPart(kValues).index_copy_(0, indices, pairs.select(1, 1));
  GetFlatPart(kCounts).index_copy_(0, indices, counts.flatten(1));
}

void SlotTable::MergeRows(const at::Tensor& pairs, const at::Tensor& matched_slots) const {
  RECORD_USER_SCOPE("camelot write");
  const auto copy_to_host = [](const at::Tensor& x) {
    return x.to(at::kCPU, at::kLong).contiguous();
  };
  const auto to_span = [](const at::Tensor& x) {
    return std::span(x.data_ptr<int64_t>(), x.numel());
  };
  const at::Tensor lru_order = copy_to_host(parts_[kLruOrder]);
  const SlotWrites writes = AssignSlotWrites(to_span(copy_to_host(matched_slots)),
                                             to_span(lru_order), matched_slots.size(0));
  parts_[kLruOrder].copy_(lru_order);

  const auto copy_to_device = [&](const std::vector<int64_t>& x) {
    return at::tensor(x, at::kLong).to(pairs.device());
  };
  const at::Tensor slot_indices = copy_to_device(writes.slot_indices);
  const at::Tensor row_indices = copy_to_device(writes.row_indices);
  const at::Tensor target_indices = copy_to_device(writes.target_indices);
  const at::Tensor kept_counts = (GetFlatPart(kCounts).index_select(0, slot_indices) *
                                  copy_to_device(writes.keep_mask).unsqueeze(1))
                                     .unsqueeze(2);
  const at::Tensor counts =
      kept_counts.index_add(0, target_indices, kept_counts.new_ones({row_indices.size(0), 1, 1}));
  const at::Tensor sums =
      (ReadSlots(slot_indices) * kept_counts)
          .index_add_(0, target_indices, pairs.flatten(0, 1).index_select(0, row_indices));
  WriteSlots(slot_indices, sums / counts, counts);
}

}  // namespace baton
