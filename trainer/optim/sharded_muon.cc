#include "trainer/optim/sharded_muon.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>

#include "base/logging.h"
#include "kernels/ops/optimizer_update.h"
#include "trainer/optim/muon.h"
#include "trainer/optim/weight_ranges.h"

namespace baton {

ShardedMuon::ShardedMuon(const ParameterStore& weights, std::span<const Parameter> matrices,
                         const OptimizerSharding& sharding, double weight_decay)
    : matrices_(matrices),
      sharding_(sharding),
      weight_decay_(weight_decay),
      layers_(weights.sharded_layers().size()) {
  for (const Parameter& matrix : matrices) {
    CHECK(matrix.sharded_layer.has_value())
        << "block matrix '" << matrix.name << "' is not sharded";
    layers_[*matrix.sharded_layer].matrices.push_back(&matrix);
  }
  for (int64_t index = 0; index < std::ssize(layers_); ++index) {
    Layer& layer = layers_[index];
    layer.element_count = GetEndOffset(matrices, index);
    layer.bounds = GetLayerBounds(weights.sharded_layers()[index], sharding.world_size);
    layer.shard = SliceLayerShard(weights, index, {0, layer.element_count});
    layer.momentum = at::zeros_like(layer.shard.grad);
  }
}

void ShardedMuon::UpdateWeights(const at::Tensor& grad_scale, const StepSettings& settings) {
  const auto is_updated = [&](const Parameter& matrix) {
    return settings.GetForWeight(matrix.name).has_value();
  };
  if (std::ranges::none_of(matrices_, is_updated)) return;
  RECORD_USER_SCOPE("muon");
  const int64_t layer_count = std::ssize(layers_);
  for (int64_t first = 0; first < layer_count; first += sharding_.world_size) {
    const std::span<const Layer> batch = std::span(layers_).subspan(
        first, std::min<int64_t>(sharding_.world_size, layer_count - first));
    std::vector<at::Tensor> shard_grads(sharding_.world_size);
    for (int owner_rank = 0; const Layer& layer : batch) {
      for (const auto& [begin, count, part_settings] :
           SplitShard(layer.shard, matrices_, settings)) {
        if (!part_settings) continue;
        ApplyNesterovMomentum(layer.shard.grad.narrow(0, begin, count),
                              layer.momentum.narrow(0, begin, count), grad_scale);
      }
      shard_grads[owner_rank++] = layer.shard.grad;
    }
    ComputeDirections(shard_grads,
                      sharding_.rank < std::ssize(batch) ? &batch[sharding_.rank] : nullptr,
                      settings);
    for (const Layer& layer : batch) {
      for (const auto& [begin, count, part_settings] :
           SplitShard(layer.shard, matrices_, settings)) {
        if (!part_settings) continue;
        const Parameter part = layer.shard.SliceRows(begin, count);
        const double learning_rate = part_settings->learning_rate;
        // The direction is a copy, since the kernel zeroes the gradient as it goes.
        ApplySgdUpdate(part, part.grad.clone(), grad_scale, 1 - learning_rate * weight_decay_,
                       learning_rate);
      }
    }
  }
}

void ShardedMuon::ComputeDirections(std::span<const at::Tensor> shard_grads,
                                    const Layer* owned_layer, const StepSettings& settings) const {
  at::Tensor complete;
  std::vector<at::Tensor> complete_slices(sharding_.world_size);  // By the rank that holds each.
  if (owned_layer != nullptr) {
    complete = owned_layer->momentum.new_empty({owned_layer->element_count});
    for (int rank = 0; rank < sharding_.world_size; ++rank) {
      // slice() clamps the bounds to the matrices' elements, as SliceLayerShard() does.
      complete_slices[rank] =
          complete.slice(0, owned_layer->bounds[rank], owned_layer->bounds[rank + 1]);
    }
  }
  ExchangeTensors(sharding_, shard_grads, complete_slices);
  if (owned_layer != nullptr) {
    for (const Parameter* matrix : owned_layer->matrices) {
      if (!settings.GetForWeight(matrix->name)) continue;
      const at::IntArrayRef shape = matrix->master.sizes();
      const at::Tensor values =
          complete.narrow(0, matrix->offset, matrix->master.numel()).view({1, shape[0], shape[1]});
      values.copy_(Orthogonalize(values, owned_layer->shard.compute.scalar_type()))
          .mul_(GetMuonUpdateScale(shape));
    }
  }
  ExchangeTensors(sharding_, complete_slices, shard_grads);
}

std::vector<StateTensor> ShardedMuon::ListStateTensors() const {
  StateTensor momentum{.name = kMomentumStateName};
  for (const Layer& layer : layers_)
    momentum.slices.push_back({layer.shard.sharded_layer, layer.shard.offset, layer.momentum});
  return {momentum};
}

}  // namespace baton
