// The AdamW update rule, as in torch.optim.AdamW.
#pragma once

#include <span>
#include <vector>

#include "kernels/ops/optimizer_update.h"
#include "trainer/optim/update_rule.h"

namespace baton {

// Elementwise, so a shard may begin and end inside a weight. One fused kernel updates each
// ShardPart (weight_ranges.h).
class AdamW : public UpdateRule {
 public:
  // `shards` are 1-D slices of the flat buffers, and may be empty. `weights` cover them, and must
  // outlive the rule. The `learning_rate` and `step_count` of `options` are ignored:
  // UpdateWeights() sets them.
  AdamW(std::span<const Parameter> weights, std::span<const Parameter> shards,
        const AdamWOptions& options);

  void UpdateWeights(const at::Tensor& grad_scale, const StepSettings& settings) override;
  std::vector<StateTensor> ListStateTensors() const override;

 private:
  struct Shard {
    Parameter weights;
    at::Tensor first_moment, second_moment;  // With the shape of `weights`.
  };

  std::span<const Parameter> weights_;
  AdamWOptions options_;
  std::vector<Shard> shards_;
};

}  // namespace baton
