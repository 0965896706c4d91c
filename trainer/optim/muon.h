// The Muon update rule (Jordan et al., 2024): Nesterov momentum, orthogonalized for each matrix.
#pragma once

#include <span>
#include <vector>

#include "kernels/runtime/parameters.h"
#include "trainer/optim/update_rule.h"
#include "trainer/plan/muon_batch.h"

namespace baton {

inline constexpr const char* kMomentumStateName = "momentum";

// Multiplies `grad` by the device scalar `grad_scale`, adds it to the decayed `momentum`, and
// overwrites it with the Nesterov gradient. Elementwise. A NaN `grad_scale` preserves `momentum`.
void ApplyNesterovMomentum(const at::Tensor& grad, const at::Tensor& momentum,
                           const at::Tensor& grad_scale);

// Returns the matrices `x` [batch, rows, columns] with all singular values moved towards 1, in
// `compute_type`.
at::Tensor Orthogonalize(at::Tensor x, at::ScalarType compute_type);

// Returns the factor that gives an orthogonalized matrix the root mean square of AdamW's update, so
// that both rules share one learning rate.
double GetMuonUpdateScale(at::IntArrayRef matrix_shape);

// For matrices that this rank holds completely. sharded_muon.h has the rule for sharded ones.
class Muon : public UpdateRule {
 public:
  // Updates those of the 2-D `matrices` that begin within `shard`. They must be in the model's
  // order and outlive the rule. A batch has at most `max_batch_element_count` elements, or else one
  // matrix.
  Muon(std::span<const Parameter> matrices, ShardRange shard, double weight_decay,
       int64_t max_batch_element_count = kMaxMuonBatchElementCount);

  void UpdateWeights(const at::Tensor& grad_scale, const StepSettings& settings) override;
  std::vector<StateTensor> ListStateTensors() const override;

 private:
  // Matrices of one shape, which are orthogonalized with batched GEMMs.
  struct MatrixBatch {
    std::vector<const Parameter*> matrices;
    at::Tensor momentum;  // [matrices.size(), out_features, in_features]
  };

  void UpdateBatch(const MatrixBatch& batch, const at::Tensor& grad_scale,
                   const StepSettings& settings) const;

  double weight_decay_;
  std::vector<MatrixBatch> batches_;
};

}  // namespace baton
