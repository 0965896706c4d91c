// One forward pass of a cell as its memories see it: calls their hooks around the blocks in the
// order of memory.h, and collects the next state.
#pragma once

#include <deque>
#include <span>

#include "model/block.h"
#include "model/composition/memory_list.h"

namespace baton {

class MemoryPass {
 public:
  // All members must outlive the pass.
  struct Inputs {
    const MemoryList& memories;
    const ParameterStore& weights;
    std::span<const Block> blocks;  // Of all layers.
    const PackedBatch& batch;
    const ForwardOptions& options;
    LayerRange layers;
    int64_t segment_length = 0;
    bool has_initial_state = false;  // Every sample's state is Memory::MakeInitialState().
  };

  // While the pass exists, each memory's segment() refers to it. `state` has every sample.
  MemoryPass(const Inputs& inputs, const MemoryState& state);
  MemoryPass(const MemoryPass&) = delete;
  MemoryPass& operator=(const MemoryPass&) = delete;
  ~MemoryPass();

  // Calls BeforeSegment(), and returns the concatenated tokens.
  MemoryTokens MakeTokens() const;
  // Runs the blocks of Inputs::layers, with the per-layer hooks.
  ResidualState ForwardLayers(ResidualState hidden);
  // Calls AfterSegment(). `suffix` has the rows of all memories.
  void FinishSegment(const at::Tensor& suffix);

  // Returns the state tensors that the hooks have set; the others are undefined.
  MemoryState CollectNextState() const;
  const MemoryStatistics& statistics() const { return statistics_; }

 private:
  // One memory with its own part of the state.
  struct ActiveMemory {
    // Returns its rows of `suffix`, [batch_size, the suffix rows of all memories, hidden_size].
    at::Tensor SliceSuffix(const at::Tensor& suffix) const;

    const Memory& memory;
    int64_t suffix_offset;
    MemoryState state, next_state;
    SegmentContext context;
  };

  // Returns the memories that have fused (or else plain) hooks at `layer`.
  std::vector<ActiveMemory*> FindHookedMemories(int64_t layer, bool is_fused);
  // Calls WriteLayerState() for the layer before `layer`, and returns the input of
  // ReadFusedStates(), or undefined if `layer` reads nothing. One pass over the residual serves
  // both, and adds the pending output of `hidden`. Either layer may lie outside the cell.
  at::Tensor WriteFusedStates(int64_t layer, ResidualState& hidden);
  // Returns the sum of the terms of ReadLayerState().
  at::Tensor ReadFusedStates(int64_t layer, const at::Tensor& x);
  // Runs one block between the plain hooks.
  ResidualState ForwardLayer(int64_t layer, const ResidualState& input);
  // Returns the hooks through which `active` changes the attention of `layer`.
  AttentionHooks BindAttentionHooks(int64_t layer, ActiveMemory& active) const;
  // Returns the suffix rows of all memories, given all the rows that `layer` returned.
  at::Tensor SelectSuffixOutput(int64_t layer, const at::Tensor& output) const;

  Inputs inputs_;
  const PackedBatch& batch_;
  MemoryStatistics statistics_;
  std::deque<ActiveMemory> active_memories_;  // A deque keeps the elements' addresses.
};

}  // namespace baton
