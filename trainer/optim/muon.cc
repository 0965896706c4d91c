#include "trainer/optim/muon.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "kernels/ops/gemm.h"
#include "kernels/ops/optimizer_update.h"

namespace baton {
namespace {

constexpr double kMomentum = 0.95;
constexpr int kNewtonSchulzStepCount = 5;

}  // namespace

void ApplyNesterovMomentum(const at::Tensor& grad, const at::Tensor& momentum,
                           const at::Tensor& grad_scale) {
  grad.mul_(grad_scale);
  momentum.copy_(at::where(grad_scale.isnan(), momentum, grad.add(momentum, kMomentum)));
  grad.add_(momentum, kMomentum);
}

// After normalization, each Newton-Schulz step maps a singular value s to
// 3.4445 s - 4.7750 s^3 + 2.0315 s^5.
at::Tensor Orthogonalize(at::Tensor x, at::ScalarType compute_type) {
  // The Gram matrix is smaller over the shorter side.
  const bool is_tall = x.size(1) > x.size(2);
  if (is_tall) x = x.mT();
  x = (x / (at::linalg_vector_norm(x, 2, {1, 2}, /*keepdim=*/true) + 1e-7))
          .to(compute_type)
          .contiguous();
  for (int step = 0; step < kNewtonSchulzStepCount; ++step) {
    const at::Tensor gram = ComputeBatchedGemm(x, x.mT());
    const at::Tensor polynomial = ComputeBatchedGemm(gram, gram).mul_(2.0315).add_(gram, -4.7750);
    x = ComputeBatchedGemm(polynomial, x).add_(x, 3.4445);
  }
  return is_tall ? x.mT() : x;
}

// An orthogonal matrix has a root mean square of 1 / sqrt(longer side); AdamW's update, about 0.2.
double GetMuonUpdateScale(at::IntArrayRef matrix_shape) {
  return 0.2 * std::sqrt(std::ranges::max(matrix_shape));
}

Muon::Muon(std::span<const Parameter> matrices, ShardRange shard, double weight_decay,
           int64_t max_batch_element_count)
    : weight_decay_(weight_decay) {
  std::map<std::vector<int64_t>, std::vector<const Parameter*>> matrices_by_shape;
  for (const Parameter& matrix : matrices) {
    if (matrix.offset >= shard.begin && matrix.offset < shard.end)
      matrices_by_shape[matrix.master.sizes().vec()].push_back(&matrix);
  }
  for (const auto& [shape, equal_matrices] : matrices_by_shape) {
    const int64_t batch_size = GetMaxMuonBatchSize(shape, max_batch_element_count);
    for (const auto batch : equal_matrices | std::views::chunk(batch_size)) {
      batches_.push_back({{batch.begin(), batch.end()},
                          batch[0]->grad.new_zeros({std::ssize(batch), shape[0], shape[1]})});
    }
  }
}

void Muon::UpdateWeights(const at::Tensor& grad_scale, const StepSettings& settings) {
  for (const MatrixBatch& batch : batches_) UpdateBatch(batch, grad_scale, settings);
}

void Muon::UpdateBatch(const MatrixBatch& batch, const at::Tensor& grad_scale,
                       const StepSettings& settings) const {
  RECORD_USER_SCOPE("muon");
  std::vector<at::Tensor> grads;
  std::vector<double> learning_rates;
  for (const Parameter* matrix : batch.matrices) {
    if (const auto matrix_settings = settings.GetForWeight(matrix->name)) {
      grads.push_back(matrix->grad);
      learning_rates.push_back(matrix_settings->learning_rate);
    }
  }
  if (grads.empty()) return;
  // The backbone's matrices precede the memory's.
  const int64_t frozen_count = std::ssize(batch.matrices) - std::ssize(grads);
  const at::Tensor grad = at::stack(grads);
  ApplyNesterovMomentum(grad, batch.momentum.slice(0, frozen_count), grad_scale);
  const at::Tensor direction = Orthogonalize(grad, batch.matrices[0]->compute.scalar_type());
  for (int64_t i = 0; const double learning_rate : learning_rates) {
    const Parameter& matrix = *batch.matrices[frozen_count + i];
    ApplySgdUpdate(matrix, direction[i++], grad_scale, 1 - learning_rate * weight_decay_,
                   learning_rate * GetMuonUpdateScale(matrix.master.sizes()));
  }
}

std::vector<StateTensor> Muon::ListStateTensors() const {
  StateTensor momentum{.name = kMomentumStateName};
  for (const MatrixBatch& batch : batches_) {
    for (int64_t i = 0; const Parameter* matrix : batch.matrices)
      momentum.slices.push_back({.offset = matrix->offset, .values = batch.momentum[i++].view(-1)});
  }
  return {momentum};
}

}  // namespace baton
