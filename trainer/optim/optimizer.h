// The optimizer step: gradient clipping, then the update rules on this rank's shards, then the
// all-gather of the replicated weights. train.optimizer selects AdamW for all weights, or Muon for
// the transformer blocks' matrices and AdamW for the rest.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "model/model.h"
#include "trainer/config/config.h"
#include "trainer/optim/distributed_tensor.h"
#include "trainer/optim/sharding.h"
#include "trainer/optim/update_rule.h"

namespace baton {

// With sharding, Step() and VisitState() are collective.
class Optimizer {
 public:
  // `name` is "<weight name>/<state name>", such as "tokens.weight/first_moment". `tensor` has the
  // weight's shape and is not sharded, so checkpoints don't depend on the world size.
  using StateVisitor = std::function<void(const std::string& name, const at::Tensor& tensor)>;

  // `model` must outlive the optimizer. If its weights are sharded, `sharding` must have the same
  // ranks.
  Optimizer(const Model& model, const Config& config, const OptimizerSharding& sharding = {});

  // Updates the weights, zeroes the gradient and returns its norm before clipping. If the norm is
  // not finite, the weights and the state are unchanged. It synchronizes with the device only with
  // sharding. The gradients of flat_trainable() and of the layers' shards must be global sums.
  // The gradient of a weight that `settings` freezes is ignored, also in the norm.
  at::Tensor Step(const StepSettings& settings);
  // The same with one UpdateSettings for all weights.
  at::Tensor Step(double learning_rate, int64_t update_count) {
    return Step(StepSettings::MakeUniform({learning_rate, update_count}));
  }

  // Calls `visit` with the name and the complete master values of each trainable weight, in the
  // model's order. The tensor is valid only during the call. Collective if weights are sharded.
  void VisitWeights(const StateVisitor& visit) const;

  // Zeroes all moments and momenta.
  void ResetState();
  // Calls `visit` with each state tensor of each weight. The tensor is valid only during the call.
  void VisitState(const StateVisitor& visit) const;
  // Calls `fill` to overwrite each such tensor, in the same order, and keeps this rank's shard. Not
  // collective.
  void LoadState(const StateVisitor& fill);

 private:
  // Consecutive weights with one update rule.
  struct ParameterGroup {
    std::span<const Parameter> weights;  // Of all ranks' shards.
    ShardBounds shard_bounds;            // In flat_trainable().
    std::unique_ptr<UpdateRule> rule;    // For this rank's shards.
  };

  void ZeroFrozenGradients(const StepSettings& settings) const;
  // Returns the norm of the whole model's gradient.
  at::Tensor ComputeGlobalGradientNorm() const;
  // Calls `access` with the name and the values of each state tensor of each weight.
  void ForEachState(
      const std::function<void(const std::string&, const DistributedTensor&)>& access) const;

  const ParameterStore& weights_;
  std::span<const Parameter> trainable_;  // Those of weights_ that have a gradient.
  OptimizerSharding sharding_;
  double max_gradient_norm_;
  std::vector<ParameterGroup> groups_;
  std::vector<ShardBounds> layer_bounds_;  // For each of weights_.sharded_layers().
};

}  // namespace baton
