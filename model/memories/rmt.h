// The Recurrent Memory Transformer (Bulatov, Kuratov and Burtsev, 2022): a decoder's segment is
// [memory, text, memory], and the output at the second copy is the next segment's memory.
#pragma once

#include "model/memory.h"

namespace baton {

class Rmt : public Memory {
 public:
  Rmt(const MemoryOptions& options, const Architecture& backbone)
      : Memory({.token_counts = {.prefix = options.token_count, .suffix = options.token_count},
                .weights = {{kMemoryTokensName,
                             {options.token_count, backbone.hidden_size},
                             WeightSpec::Init::kLikeTokenEmbeddings}},
                .states = {{.shape = {options.token_count, backbone.hidden_size},
                            .write_layer = backbone.layer_count - 1}}}),
        rescales_memory_(options.rescales_memory) {}

  MemoryState MakeInitialState(int64_t batch_size) const override {
    return {ExpandToBatch(batch_size, kMemoryTokensName)};
  }
  MemoryTokens BeforeSegment(const MemoryState& state, int64_t /*batch_size*/) const override {
    return {.prefix = state[0], .suffix = state[0]};
  }
  void AfterSegment(const at::Tensor& suffix, const MemoryState& /*state*/,
                    MemoryState& next_state) const override {
    next_state[0] = rescales_memory_
                        ? at::rms_norm(suffix, {suffix.size(2)}) *
                              GetWeight(kMemoryTokensName).master.square().mean().sqrt()
                        : suffix;
  }

 private:
  bool rescales_memory_;
};

}  // namespace baton
