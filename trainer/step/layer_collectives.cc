#include "trainer/step/layer_collectives.h"

#include <ATen/record_function.h>

#include <utility>

#include "base/logging.h"
#include "trainer/optim/collectives.h"

namespace baton {

void LayerCollectives::UnshardLayer(int64_t layer) {
  const at::Tensor buffer = layers_[layer].AllocateWeights();
  const auto shard_size_bytes = static_cast<int64_t>(layers_[layer].shard().compute.nbytes());
  all_gathers_.push_back(
      {layer, buffer, transport_.PostAllGather(buffer.data_ptr(), shard_size_bytes, buffer)});
}

void LayerCollectives::BindLayer(int64_t layer, bool needs_gradient) {
  CHECK(!all_gathers_.empty() && all_gathers_.front().layer == layer)
      << "layer " << layer << " is not the oldest of " << all_gathers_.size() << " gathered layers";
  if (!std::exchange(is_oldest_bound_, true)) {
    WaitForTransfer(all_gathers_.front());
    layers_[layer].BindWeights(all_gathers_.front().buffer);
  }
  if (needs_gradient) layers_[layer].BindGradient(GetGradient(layer));
}

void LayerCollectives::ReshardLayer() {
  CHECK(!all_gathers_.empty()) << "no layer is gathered";
  const Transfer& all_gather = all_gathers_.front();
  WaitForTransfer(all_gather);
  layers_[all_gather.layer].BindWeights({});
  layers_[all_gather.layer].BindGradient({});
  all_gathers_.pop_front();
  is_oldest_bound_ = false;
}

void LayerCollectives::PostReduceScatter(int64_t layer) {
  FinishReduceScatter();
  const at::Tensor gradient = GetGradient(layer);
  gradients_.erase(layer);
  reduce_scatter_ = {
      layer, gradient,
      transport_.PostReduceScatterSum(gradient.data_ptr(), layers_[layer].shard().grad.numel(),
                                      GetElementType(gradient), gradient)};
}

void LayerCollectives::FinishReduceScatter() {
  if (const std::optional<Transfer> transfer = std::exchange(reduce_scatter_, std::nullopt)) {
    WaitForTransfer(*transfer);
    layers_[transfer->layer].AccumulateGradient(transfer->buffer);
  }
}

const at::Tensor& LayerCollectives::GetGradient(int64_t layer) {
  at::Tensor& gradient = gradients_[layer];
  if (!gradient.defined()) gradient = layers_[layer].AllocateGradient();
  return gradient;
}

void LayerCollectives::WaitForTransfer(const Transfer& transfer) const {
  RECORD_USER_SCOPE("waiting for a peer");
  transport_.Wait(transfer.request_id);
}

}  // namespace baton
