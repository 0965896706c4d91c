// CAMELoT (He et al., 2024), which has no weights: each selected layer keeps slots with running
// means of keys and values. A row is merged into the slot whose key has the highest cosine
// similarity to its own if that exceeds the threshold, and otherwise evicts the least recently used
// slot. A segment reads the slots before it writes them, in one of two ways:
//
//   lookup=query  Each query attends to the slots with its highest attention scores, which are all
//                 at one distance from it.
//   lookup=key    The paper's form. Each row retrieves the slot that it would be merged into, which
//                 takes the row's position.
#pragma once

#include <cstdint>
#include <vector>

#include "model/memories/camelot_settings.h"
#include "model/memories/camelot_slots.h"
#include "model/memory.h"

namespace baton {

class Camelot : public Memory {
 public:
  // The state has these tensors for each selected layer.
  using enum SlotTable::StatePart;

  static std::vector<MemoryKey> DeclareKeys() { return CamelotSettings::DeclareKeys(); }
  // Returns true if the slots come with a LayerInputCache of the sink and the previous segment.
  static bool UsesCache(const MemoryOptions& options, const Architecture& backbone);

  Camelot(const MemoryOptions& options, const Architecture& backbone);

  MemoryState MakeInitialState(int64_t batch_size) const override;
  at::Tensor ComputeAttention(int64_t layer, const AttentionCall& call, const MemoryState& state,
                              MemoryState* next_state) const override;
  at::Tensor RetrieveKeyValues(int64_t layer, const at::Tensor& kv, const MemoryState& state,
                               MemoryState* next_state) const override;

 private:
  // Writes the segment's keys and values, without their positions.
  void WriteSegment(const AttentionCall& call, const SlotTable& slots) const;
  // Returns the matched_slots of SlotTable::MergeRows().
  at::Tensor ApplyThreshold(const NearestKeys& matches) const;

  CamelotSettings settings_;
  bool has_learned_positions_;
};

}  // namespace baton
