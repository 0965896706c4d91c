// The GEMMs of a linear layer's LoRA update, for the ops that contain such a layer. Nothing here is
// recorded by autograd. With the matrices A and B of LoraWeights:
//
//   low_rank = scale * x @ A^T            low_rank_grad = scale * out_grad @ B
//   out     += low_rank @ B^T             x_grad       += low_rank_grad @ A
//   B.grad  += out_grad^T @ low_rank      A.grad       += low_rank_grad^T @ x
//
// A GEMM with A covers all output ranges, and one with B covers one range. The additions are the
// GEMMs' own accumulations, so the only temporaries are the two [row_count, range count * rank].
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/ops/lora.h"
#include "kernels/ops/weight_grad.h"

namespace baton {

// Returns a master weight that requires a gradient if `lora` trains. `lora` may be null.
inline at::Tensor GetLoraMaster(const LoraWeights* lora) {
  return lora != nullptr ? lora->down.master : at::Tensor();
}

class LoraGemms {
 public:
  // If `weights` is null, the functions below do nothing and return undefined tensors.
  explicit LoraGemms(const LoraWeights* weights);

  // Adds the update to the contiguous `out`, and returns low_rank.
  at::Tensor AddToOutput(const at::Tensor& x, const at::Tensor& out) const;
  // Adds the update's term to the contiguous `x_grad`, if that is defined. Returns low_rank_grad.
  at::Tensor AddToInputGrad(const at::Tensor& out_grad, const at::Tensor& x_grad) const;
  // These accumulate the gradients of B and of A, through `sink` if that is not null.
  void AccumulateUpGrad(const at::Tensor& out_grad, const at::Tensor& low_rank,
                        const WeightGradSink* sink) const;
  void AccumulateDownGrad(const at::Tensor& low_rank_grad, const at::Tensor& x,
                          const WeightGradSink* sink) const;

  bool has_weight_grad() const { return weights_ && weights_->down.grad.defined(); }

 private:
  std::optional<LoraWeights> weights_;
};

}  // namespace baton
