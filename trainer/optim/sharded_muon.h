// Muon for sharded weights (ZeRO-3). The momentum is elementwise, so it is sharded like the
// weights. Orthogonalization needs complete matrices, so each layer has an owner, rank layer %
// world_size, and world_size layers are updated at a time:
//
//   1. Each rank computes the Nesterov gradient of its shards of these layers.
//   2. An all-to-all gathers each layer's Nesterov gradient on its owner.
//   3. Each owner replaces it with the scaled, orthogonalized direction, one matrix at a time.
//   4. An all-to-all scatters the directions, and each rank updates its shards.
//
// The temporaries are one layer in the master type, and those of orthogonalizing one matrix.
#pragma once

#include <span>
#include <vector>

#include "trainer/optim/sharding.h"
#include "trainer/optim/update_rule.h"

namespace baton {

// UpdateWeights() is collective.
class ShardedMuon : public UpdateRule {
 public:
  // The 2-D `matrices` must be sharded, be the first of their layers' buffers and outlive the rule.
  ShardedMuon(const ParameterStore& weights, std::span<const Parameter> matrices,
              const OptimizerSharding& sharding, double weight_decay);

  void UpdateWeights(const at::Tensor& grad_scale, const StepSettings& settings) override;
  std::vector<StateTensor> ListStateTensors() const override;

 private:
  struct Layer {
    std::vector<const Parameter*> matrices;
    int64_t element_count = 0;  // Of the matrices and their padding.
    ShardBounds bounds;
    Parameter shard;      // This rank's part of those elements.
    at::Tensor momentum;  // With the shape of `shard`.
  };

  // Runs steps 2 to 4 up to the update: overwrites the Nesterov gradient in each of `shard_grads`
  // with its direction. They are indexed by owner. `owned_layer` is null if this rank has none.
  void ComputeDirections(std::span<const at::Tensor> shard_grads, const Layer* owned_layer,
                         const StepSettings& settings) const;

  std::span<const Parameter> matrices_;
  OptimizerSharding sharding_;
  double weight_decay_;
  std::vector<Layer> layers_;
};

}  // namespace baton
