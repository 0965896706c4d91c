// The parts of a ModelFootprint that depend on which layers each memory uses.
#pragma once

#include <algorithm>
#include <map>
#include <ranges>
#include <vector>

#include "model/flops.h"
#include "trainer/plan/footprint.h"

namespace baton {

// Returns the layers in which one of the `memories` whose spec satisfies `predicate` has hooks.
inline std::vector<int64_t> ListHookedLayers(const MemoryList& memories, int64_t layer_count,
                                             bool (*predicate)(const MemorySpec&)) {
  const auto is_hooked = [&](int64_t layer) {
    return std::ranges::any_of(memories.entries(), [&](const MemoryList::Entry& entry) {
      return entry.memory->spec().HasHooksAt(layer) && predicate(entry.memory->spec());
    });
  };
  return {std::from_range,
          std::views::iota(int64_t{0}, layer_count) | std::views::filter(is_hooked)};
}

// Returns the forward FLOPs that a cache or window adds to a segment, which CountModelFlops()
// excludes: the KV projection of its rows, and their attention scores.
inline double CountContextFlops(const Architecture& backbone, const MemoryList& memories,
                                double query_count) {
  const MemoryTokenCounts& counts = memories.spec().token_counts;
  const auto has_context = [](const MemorySpec& part) { return part.token_counts.context > 0; };
  double multiply_adds = 0;
  for (const int64_t layer : ListHookedLayers(memories, backbone.layer_count, has_context)) {
    // With a context window, a text row attends to as many rows before it as the context has.
    int64_t window = backbone.GetLayerSpec(layer).window;
    if (counts.is_context_window && (window == 0 || window > counts.context))
      window = counts.context;
    const double score_count =
        CountCausalScores(counts.context + query_count, query_count, window) -
        CountCausalScores(query_count, query_count, window);
    multiply_adds += 2.0 * backbone.head_dim *
                     (counts.context * backbone.hidden_size * backbone.kv_head_count +
                      score_count * backbone.head_count);
  }
  return 2 * multiply_adds;
}

// Sets the sizes of the memories' state and gradient, and the numbers of their layers. Requires
// `layer_count` and `is_layerwise`. `element_bytes` is the size of the master type.
inline void AddMemorySizes(const MemoryList& memories, double element_bytes,
                           ModelFootprint& footprint) {
  std::map<int64_t, double> state_bytes_by_layer;
  for (const StateSpec& state : memories.spec().states) {
    const double size_bytes = c10::multiply_integers(state.shape) * element_bytes;
    footprint.state_bytes += size_bytes;
    state_bytes_by_layer[state.read_layer] += size_bytes;
  }
  if (footprint.is_layerwise && footprint.state_bytes > 0) {
    footprint.state_layer_count =
        footprint.state_bytes / std::ranges::max(state_bytes_by_layer | std::views::values);
  }
  for (const WeightSpec& weight : memories.spec().weights) {
    if (!weight.is_frozen)
      footprint.memory_gradient_bytes += c10::multiply_integers(weight.shape) * element_bytes;
  }
  const auto has_weights = [](const MemorySpec& part) { return !part.weights.empty(); };
  footprint.hooked_layer_fraction =
      1.0 * ListHookedLayers(memories, footprint.layer_count, has_weights).size() /
      footprint.layer_count;
}

}  // namespace baton
