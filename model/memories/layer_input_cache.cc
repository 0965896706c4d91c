#include "model/memories/layer_input_cache.h"

#include <format>

namespace baton {
namespace {

MemorySpec MakeCacheSpec(const LayerInputCache::Options& options, const Architecture& backbone) {
  const int64_t row_count = options.sink_count + options.cache_length;
  MemorySpec spec{.token_counts = {.context = row_count, .is_context_window = options.is_window},
                  .has_layer_hooks = true,
                  .hooked_layers = options.layers};
  if (options.is_window) spec.settings_digest_text = " window";
  if (options.sink_count > 0)
    spec.settings_digest_text = std::format(" sink={}", options.sink_count);
  for (const int64_t layer : options.layers) {
    spec.states.push_back(
        {{row_count, backbone.hidden_size}, layer, layer, /*has_gradient=*/options.is_window});
  }
  return spec;
}

}  // namespace

LayerInputCache::LayerInputCache(const Options& options, const Architecture& backbone)
    : Memory(MakeCacheSpec(options, backbone)), sink_count_(options.sink_count) {}

at::Tensor LayerInputCache::GetContext(int64_t layer, const MemoryState& state) const {
  return state[FindHookedIndex(layer)];
}

// With 2 sink rows, 3 cached rows and segments of 4 tokens ("." is an invalid row):
//
//   cache        text       next cache
//   . . . . .    0 1 2 3    . 0 1 2 3     Until the cache is full, the rows only shift.
//   . 0 1 2 3    4 5 6 7    0 1 5 6 7     Then the first valid rows stay.
void LayerInputCache::AfterLayer(int64_t layer, const LayerActivations& activations,
                                 const MemoryState& state, MemoryState& next_state) const {
  const size_t slot = FindHookedIndex(layer);
  if (spec().token_counts.is_context_window) {
    next_state[slot] = activations.text_input.contiguous();
    return;
  }
  const int64_t row_count = spec().token_counts.context;
  const int64_t text_count = activations.text_input.size(1);
  const at::Tensor rows = at::cat({state[slot], activations.text_input.detach()}, 1);
  const at::Tensor& token_offsets = segment().GetTokenOffsets();
  const at::Tensor sink_indices = (row_count - token_offsets).clamp(0, text_count).unsqueeze(1) +
                                  at::arange(sink_count_, token_offsets.options());
  next_state[slot] = at::cat(
      {rows.take_along_dim(sink_indices.unsqueeze(2), 1), rows.slice(1, text_count + sink_count_)},
      1);
}

}  // namespace baton
