// Gathers the weights of sharded layers (ZeRO-3), and reduces their gradients. All ranks must call
// UnshardLayer() and PostReduceScatter() in the same order (dist/schedule/weight_collectives.h).
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>

#include "dist/transport/transport.h"
#include "kernels/runtime/sharded_layer.h"

namespace baton {

class LayerCollectives {
 public:
  // Both arguments must outlive it.
  LayerCollectives(std::span<const ShardedLayer> layers, Transport& transport)
      : layers_(layers), transport_(transport) {}

  // Posts the all-gather of the layer's weights.
  void UnshardLayer(int64_t layer);
  // Waits for the oldest UnshardLayer(), which must be that of `layer`, and makes the model use its
  // weights. With `needs_gradient`, the layer also gets a gradient to accumulate into.
  void BindLayer(int64_t layer, bool needs_gradient);
  // Frees the weights of the oldest UnshardLayer(). The layer's gradient remains.
  void ReshardLayer();

  // Calls FinishReduceScatter(), and posts the reduce-scatter of the layer's gradient.
  void PostReduceScatter(int64_t layer);
  // Waits for the posted reduce-scatter, if any, and adds its result to the shard's gradient.
  void FinishReduceScatter();

 private:
  struct Transfer {
    int64_t layer = 0;
    at::Tensor buffer;
    Transport::RequestId request_id = 0;
  };

  // Returns the complete gradient that this rank has accumulated since the last
  // PostReduceScatter().
  const at::Tensor& GetGradient(int64_t layer);
  void WaitForTransfer(const Transfer& transfer) const;

  std::span<const ShardedLayer> layers_;
  Transport& transport_;
  std::deque<Transfer> all_gathers_;  // Oldest first.
  bool is_oldest_bound_ = false;
  std::map<int64_t, at::Tensor> gradients_;  // By layer.
  std::optional<Transfer> reduce_scatter_;
};

}  // namespace baton
