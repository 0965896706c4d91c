// RMT with a learned write gate: each element of the next memory is interpolated between its
// previous value and the segment's output.
#pragma once

#include "model/memory.h"

namespace baton {

class GatedRmt : public Memory {
 public:
  GatedRmt(const MemoryOptions& options, const Architecture& backbone)
      : Memory(
            {.token_counts = {.prefix = options.token_count, .suffix = options.token_count},
             .weights = {{"memory.initial",
                          {options.token_count, backbone.hidden_size},
                          WeightSpec::Init::kLikeTokenEmbeddings},
                         {"memory.gate.weight", {backbone.hidden_size, 2 * backbone.hidden_size}},
                         {"memory.gate.bias", {backbone.hidden_size}}},
             .states = {{.shape = {options.token_count, backbone.hidden_size},
                         .write_layer = backbone.layer_count - 1}}}) {}

  MemoryState MakeInitialState(int64_t batch_size) const override {
    return {ExpandToBatch(batch_size, "memory.initial")};
  }

  MemoryTokens BeforeSegment(const MemoryState& state, int64_t /*batch_size*/) const override {
    return {.prefix = state[0], .suffix = state[0]};
  }

  void AfterSegment(const at::Tensor& suffix, const MemoryState& state,
                    MemoryState& next_state) const override {
    const at::Tensor gate =
        at::linear(at::cat({state[0], suffix}, 2), GetWeight("memory.gate.weight").master,
                   GetWeight("memory.gate.bias").master);
    next_state[0] = at::lerp(state[0], suffix, gate.sigmoid());
  }
};

}  // namespace baton
