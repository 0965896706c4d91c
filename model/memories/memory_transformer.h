// The Memory Transformer (Burtsev et al., 2020): learned memory tokens before each segment, and no
// state between segments.
#pragma once

#include "model/memory.h"

namespace baton {

class MemoryTransformer : public Memory {
 public:
  MemoryTransformer(const MemoryOptions& options, const Architecture& backbone)
      : Memory({.token_counts = {.prefix = options.token_count},
                .weights = {{kMemoryTokensName,
                             {options.token_count, backbone.hidden_size},
                             WeightSpec::Init::kLikeTokenEmbeddings}}}) {}

  MemoryTokens BeforeSegment(const MemoryState& /*state*/, int64_t batch_size) const override {
    return {.prefix = ExpandToBatch(batch_size, kMemoryTokensName)};
  }
};

}  // namespace baton
