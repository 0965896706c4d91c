// What a memory declares: its rows, weights and state tensors, and the hooks that it uses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "model/segment.h"
#include "model/weight_spec.h"

namespace baton {

struct StateSpec {
  std::vector<int64_t> shape;  // Without the batch dimension.
  int64_t read_layer = 0;      // A segment reads the tensor before this layer.
  int64_t write_layer = 0;     // The tensor's next value is known after this layer.
  bool has_gradient = true;
  // Hooks find the previous value in `next_state` and modify it there. For a large tensor of which
  // a segment changes little: it is cloned only if the previous value is still needed.
  bool is_updated_in_place = false;
};

struct MemorySpec {
  MemoryTokenCounts token_counts;
  std::vector<WeightSpec> weights;  // Their names start with "memory.".
  std::vector<StateSpec> states;
  bool has_layer_hooks = false;       // Enables the per-layer hooks.
  bool retrieves_key_values = false;  // Also enables Memory::RetrieveKeyValues().
  // For the planner, per layer and row: the tensor elements that the hooks save for the backward
  // pass, and their forward multiply-adds. Both are averages over all layers of the backbone.
  double saved_elements_per_row = 0;
  double multiply_adds_per_row = 0;
  // With has_layer_hooks, selects ReadLayerState() and WriteLayerState(). They are expected to call
  // fused ops, so the planner counts their saved elements in the compute type.
  bool has_fused_layer_hooks = false;
  std::vector<int64_t> hooked_layers;  // Those that call the per-layer hooks; empty for all.
  bool mixes_tokens = false;           // With has_layer_hooks, enables Memory::MixTokens().
  bool computes_attention = false;     // With has_layer_hooks, enables Memory::ComputeAttention().
  // A hook's result for one row depends on the segment's earlier rows, which mixes_tokens implies.
  // Decoding then runs the whole partial segment for each token, instead of using a KV cache.
  bool reads_earlier_rows = false;
  bool has_loss = false;                  // Enables SegmentContext::AddLoss().
  std::vector<std::string> metric_names;  // For SegmentContext::LogMetric().
  int64_t max_position = 0;  // The largest that a hook passes to AttentionCall::rotate_heads.
  // The settings that a saved state depends on, besides the weights and the shapes of the rows.
  // If it is empty, MakeMemories() fills it with the declared keys that aren't at their defaults.
  std::string settings_digest_text;

  bool HasHooksAt(int64_t layer) const {
    return has_layer_hooks &&
           (hooked_layers.empty() || std::ranges::contains(hooked_layers, layer));
  }
  double GetHookedFraction(int64_t layer_count) const {
    return hooked_layers.empty() ? 1 : 1.0 * std::ssize(hooked_layers) / layer_count;
  }
  // True if a hook changes how a layer attends to its keys.
  bool replaces_attention() const {
    return retrieves_key_values || mixes_tokens || computes_attention;
  }
  // True if each state tensor is read and written by one layer. A layer's next segment then does
  // not depend on later layers, which permits the wavefront schedule.
  bool is_layerwise() const {
    return has_layer_hooks && std::ranges::all_of(states, [](const StateSpec& state) {
             return state.read_layer == state.write_layer;
           });
  }
  // True if the hooks of `layers` may read states[slot]. Unless the memory is layerwise, any hook
  // may read any tensor, as a gate in AfterSegment() reads the previous memory.
  bool IsStateVisible(size_t slot, LayerRange layers) const {
    return !is_layerwise() || layers.Contains(states[slot].read_layer);
  }
};

}  // namespace baton
