// The Associative RMT (Rodkin et al., 2024): a segment is [learned sink, text, learned memory
// tokens], where the sink is optional. Each selected layer has an associative matrix, which every
// row reads and the memory tokens' outputs update. The window is a LayerInputCache.
#pragma once

#include <vector>

#include "kernels/ops/associative_memory.h"
#include "model/memory.h"

namespace baton {

class Armt : public Memory {
 public:
  static constexpr const char* kSinkName = "memory.sink";

  static std::vector<MemoryKey> DeclareKeys();

  Armt(const MemoryOptions& options, const Architecture& backbone);

  void BindWeights(const ParameterStore& weights) override;
  MemoryTokens BeforeSegment(const MemoryState& state, int64_t batch_size) const override;
  at::Tensor ReadLayerState(int64_t layer, const at::Tensor& x, MemoryState& state,
                            const WeightGradSink* weight_grad_sink) const override;
  void WriteLayerState(int64_t layer, const at::Tensor& suffix_output, const MemoryState& state,
                       MemoryState& next_state,
                       const WeightGradSink* weight_grad_sink) const override;
  std::unique_ptr<Memory> StackLayers(LayerRange layers) const override;

 private:
  explicit Armt(const AssociativeMemoryWeights& stacked_weights)
      : layer_weights_{stacked_weights} {}

  std::vector<AssociativeMemoryWeights> layer_weights_;  // For each of the hooked layers.
  bool is_in_every_layer_ = false;
};

}  // namespace baton
