// Gated DeltaNet (Yang et al., 2024), in place of the attention of some layers. With the block's
// own projections q, k and v of a row x, for each head:
//
//   q, k, v = silu(causal depthwise convolution of q + k, k, v);  q and k are L2-normalized
//   beta = sigmoid(w_beta x + b_beta)
//   log_decay = -exp(a) softplus(w_decay x + b_decay + a fixed offset)
//   output = rms_norm(the delta rule's output) * silu(W_gate x)
//
// A layer's state is the matrices of ops/delta_rule.h, and the convolution's last input rows.
#pragma once

#include <cstdint>
#include <vector>

#include "model/memory.h"

namespace baton {

class GatedDeltaNet : public Memory {
 public:
  static std::vector<MemoryKey> DeclareKeys();

  GatedDeltaNet(const MemoryOptions& options, const Architecture& backbone);

  at::Tensor MixTokens(int64_t layer, const TokenMixerInputs& inputs, const MemoryState& state,
                       MemoryState* next_state) const override;
};

}  // namespace baton
