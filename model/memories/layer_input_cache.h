// Each layer also attends to its own inputs at earlier text tokens. The state is one
// [context row count, hidden_size] per layer, whose valid rows are the last ones. Two forms:
//
//   Transformer-XL's cache (Dai et al., 2019): the sample's first sink_count tokens, which a
//   pretrained decoder needs as an attention sink (Xiao et al., 2023), and its last cache_length.
//   Positions count within the cache, and no gradient flows into it.
//
//   ARMT's window: the previous segment, with its gradient. MemoryTokenCounts::is_context_window
//   describes its positions and mask.
#pragma once

#include <cstdint>
#include <vector>

#include "model/memory.h"

namespace baton {

class LayerInputCache : public Memory {
 public:
  struct Options {
    int64_t cache_length = 0;
    int64_t sink_count = 0;
    bool is_window = false;
    std::vector<int64_t> layers;  // All that have attention, ascending.
  };

  LayerInputCache(const Options& options, const Architecture& backbone);

  at::Tensor GetContext(int64_t layer, const MemoryState& state) const override;
  void AfterLayer(int64_t layer, const LayerActivations& activations, const MemoryState& state,
                  MemoryState& next_state) const override;

 private:
  int64_t sink_count_;
};

}  // namespace baton
