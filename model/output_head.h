// The head that maps final hidden states to logits and a loss: one class per HeadKind.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "kernels/runtime/parameters.h"
#include "model/architecture.h"
#include "model/packed_batch.h"

namespace baton {

class OutputHead {
 public:
  virtual ~OutputHead() = default;

  // Converts the final hidden states at batch.scored_indices, [scored_count, hidden_size] in the
  // master type, into the `head_input` of the functions below, which has the same shape.
  virtual at::Tensor PrepareInput(const at::Tensor& hidden_states, const PackedBatch& batch,
                                  double dropout_probability) const = 0;
  // Returns the cross-entropy of `labels` (int64 [scored_count]), summed over the rows. See
  // ComputeCrossEntropySum() for `loss_grad`. With `omits_backbone_gradient`, a language-model
  // head may skip its weight gradient.
  virtual at::Tensor ComputeLoss(const at::Tensor& head_input, const at::Tensor& labels,
                                 const at::Tensor& loss_grad,
                                 bool omits_backbone_gradient) const = 0;
  // Returns [scored_count, vocab_size or class count] in the master type. A language-model head's
  // logits have no gradient.
  virtual at::Tensor ComputeLogits(const at::Tensor& head_input) const = 0;
};

// Creates the head for architecture.head_kind(). `weights` must outlive it.
std::unique_ptr<OutputHead> MakeOutputHead(const Architecture& architecture,
                                           const ParameterStore& weights);

}  // namespace baton
