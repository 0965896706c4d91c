#include "model/memories/camelot.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "kernels/ops/retrieval_attention.h"
#include "model/memories/camelot_writes.h"
#include "model/packed_batch.h"

namespace baton {
namespace {

MemorySpec MakeSpec(const CamelotSettings& settings, const Architecture& backbone) {
  MemorySpec spec{.has_layer_hooks = true,
                  .retrieves_key_values = !settings.looks_up_by_query,
                  .hooked_layers = settings.layers,
                  .computes_attention = settings.looks_up_by_query,
                  .settings_digest_text = settings.digest_text};
  for (const int64_t layer : settings.layers) {
    spec.states.append_range(SlotTable::DeclareStates(layer, backbone.kv_head_count,
                                                      settings.slot_count, backbone.head_dim));
  }
  if (!settings.looks_up_by_query) return spec;
  spec.max_position = std::ranges::max(settings.distances);
  const double head_dim_per_layer =
      backbone.head_dim * spec.GetHookedFraction(backbone.layer_count);
  // Each query and each written key searches the slots.
  spec.multiply_adds_per_row =
      head_dim_per_layer * (backbone.head_count + backbone.kv_head_count) * settings.slot_count;
  // Each query's retrieved keys and values, and about six tensors of its size for the merge.
  spec.saved_elements_per_row =
      head_dim_per_layer * backbone.head_count * (2 * settings.neighbor_count + 6);
  return spec;
}

// Converts [batch_size, row_count, 2, kv_head_count, head_dim] to the `pairs` of SlotTable.
at::Tensor ConvertToBankPairs(const at::Tensor& kv, const SlotTable& slots) {
  return kv.permute({0, 3, 1, 2, 4}).flatten(0, 1).to(slots.values().scalar_type());
}

// Moves keys with learned positions, [bank_count, row_count, head_dim], to the start of the
// segment. Otherwise the heads that attend to recent rows would prefer them to the segment's own.
// The positional part of a key varies slowly, so a moving average estimates it.
at::Tensor MoveKeysToSegmentStart(const at::Tensor& keys) {
  constexpr int64_t kRadius = 32;
  const at::Tensor sums = at::constant_pad_nd(keys.cumsum(1), {0, 0, 1, 0});
  const at::Tensor rows = at::arange(keys.size(1), keys.options().dtype(at::kLong));
  const at::Tensor begins = (rows - kRadius).clamp_min(0);
  const at::Tensor ends = (rows + kRadius + 1).clamp_max(keys.size(1));
  const at::Tensor averages =
      (sums.index_select(1, ends) - sums.index_select(1, begins)) / (ends - begins).unsqueeze(1);
  return keys - averages + averages.narrow(1, 0, 1);
}

}  // namespace

bool Camelot::UsesCache(const MemoryOptions& options, const Architecture& backbone) {
  const CamelotSettings settings(options, backbone);
  return settings.looks_up_by_query && !settings.has_learned_positions;
}

Camelot::Camelot(const MemoryOptions& options, const Architecture& backbone)
    : Memory(MakeSpec({options, backbone}, backbone)), settings_(options, backbone) {}

MemoryState Camelot::MakeInitialState(int64_t batch_size) const {
  MemoryState state = Memory::MakeInitialState(batch_size);
  for (size_t i = 0; i < settings_.layers.size(); ++i) SlotTable(state, i).InitializeLruOrder();
  return state;
}

at::Tensor Camelot::ApplyThreshold(const NearestKeys& matches) const {
  return at::where(matches.scores > settings_.similarity_threshold, matches.indices, kNovelRow);
}

// The slots' keys are at position 0, so the queries for them are at the position `distance`.
at::Tensor Camelot::ComputeAttention(int64_t layer, const AttentionCall& call,
                                     const MemoryState& state, MemoryState* next_state) const {
  const size_t table_index = FindHookedIndex(layer);
  const SlotTable slots(state, table_index);
  const at::Tensor positions =
      at::full_like(call.queries.positions, settings_.distances[table_index]);
  at::Tensor output = ComputeRetrievalAttention(
      call.q, call.kv, call.heads, call.queries.sequences, call.dropout,
      {.queries = call.rotate_heads(call.unrotated_q, positions, call.heads.query_head_count, 0),
       .banks = slots.GetKeyBanks(),
       .values = slots.values(),
       .neighbor_count = settings_.neighbor_count,
       .score_offset = settings_.score_offset});
  if (next_state != nullptr) WriteSegment(call, SlotTable(*next_state, table_index));
  return output;
}

// The row at position 0 is not written. It is the attention sink, which every query already has.
void Camelot::WriteSegment(const AttentionCall& call, const SlotTable& slots) const {
  const at::NoGradGuard no_grad;
  const PackedBatch& batch = segment().batch;
  const int64_t kv_head_count = call.heads.kv_head_count;
  const at::Tensor& positions = batch.all_queries.positions;
  const at::Tensor kv =
      call.rotate_heads(call.unrotated_kv.detach(), at::zeros_like(positions), 0, kv_head_count);
  const at::Tensor pairs =
      ConvertToBankPairs(batch.PadBySample(kv).unflatten(2, {2, kv_head_count, -1}), slots);
  at::Tensor keys = pairs.select(2, 0);
  if (settings_.has_learned_positions && keys.size(1) > 1) {
    keys = at::cat({keys.slice(1, 0, 1), MoveKeysToSegmentStart(keys.slice(1, 1))}, 1);
  }
  const at::Tensor is_sink =
      batch.PadBySample(positions.unsqueeze(1)).mT().eq(0).expand({-1, kv_head_count, -1});
  slots.MergeRows(
      at::stack({keys, pairs.select(2, 1)}, 2),
      ApplyThreshold(slots.MatchKeys(keys)).masked_fill(is_sink.flatten(0, 1), kSkippedRow));
}

at::Tensor Camelot::RetrieveKeyValues(int64_t layer, const at::Tensor& kv, const MemoryState& state,
                                      MemoryState* next_state) const {
  const SlotTable slots(state, FindHookedIndex(layer));
  const at::Tensor own_pairs = ConvertToBankPairs(kv, slots);
  const NearestKeys matches = slots.MatchKeys(own_pairs.detach().select(2, 0));
  // While a bank is empty, a row retrieves its own pair: duplicating every key and value leaves the
  // attention output unchanged.
  const at::Tensor pairs = at::where(slots.GetKeyBanks().counts.view({-1, 1, 1, 1}) > 0,
                                     slots.ReadBankSlots(matches.indices), own_pairs);
  if (next_state != nullptr) {
    SlotTable(*next_state, FindHookedIndex(layer))
        .MergeRows(own_pairs.detach(), ApplyThreshold(matches));
  }
  return pairs.to(kv.scalar_type()).unflatten(0, {kv.size(0), -1}).permute({0, 2, 3, 1, 4});
}

}  // namespace baton
