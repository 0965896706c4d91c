#include "model/output_head.h"

#include <ATen/ATen.h>

#include <string>

#include "base/random.h"
#include "kernels/ops/cross_entropy.h"
#include "model/block.h"

namespace baton {
namespace {

// model.cc uses -1 and -3.
constexpr uint64_t kPoolerInputDropoutSite = DeriveSeed(-4);
constexpr uint64_t kPoolerDropoutSite = DeriveSeed(-2);

class LanguageModelHead : public OutputHead {
 public:
  explicit LanguageModelHead(const Parameter* weight) : weight_(weight) {}

  at::Tensor PrepareInput(const at::Tensor& hidden_states, const PackedBatch& /*batch*/,
                          double /*dropout_probability*/) const override {
    return hidden_states.to(weight_->compute.scalar_type());
  }

  at::Tensor ComputeLoss(const at::Tensor& head_input, const at::Tensor& labels,
                         const at::Tensor& loss_grad, bool omits_backbone_gradient) const override {
    Parameter weight = *weight_;
    if (omits_backbone_gradient) weight.grad.reset();
    return ComputeCrossEntropySum(head_input, weight, labels, loss_grad);
  }

  at::Tensor ComputeLogits(const at::Tensor& head_input) const override {
    return baton::ComputeLogits(head_input, *weight_);
  }

 private:
  const Parameter* weight_;
};

// An encoder's pooler and classifier. They process one row per sample, so they run in the master
// type.
class ClassifierHead : public OutputHead {
 public:
  ClassifierHead(const ParameterStore* weights, bool has_input_dropout)
      : weights_(weights), has_input_dropout_(has_input_dropout) {}

  at::Tensor PrepareInput(const at::Tensor& hidden_states, const PackedBatch& batch,
                          double dropout_probability) const override {
    const at::Tensor seeds = SelectRows(batch.output_queries.dropout_seeds, batch.scored_indices);
    const at::Tensor input = ApplyRowDropout(
        hidden_states,
        {has_input_dropout_ ? dropout_probability : 0, seeds, kPoolerInputDropoutSite});
    return ApplyRowDropout(ApplyMasterLinear(input, "pooler").tanh(),
                           {dropout_probability, seeds, kPoolerDropoutSite});
  }

  at::Tensor ComputeLoss(const at::Tensor& head_input, const at::Tensor& labels,
                         const at::Tensor& /*loss_grad*/,
                         bool /*omits_backbone_gradient*/) const override {
    return -ComputeLogits(head_input).log_softmax(1).gather(1, labels.unsqueeze(1)).sum();
  }

  at::Tensor ComputeLogits(const at::Tensor& head_input) const override {
    return ApplyMasterLinear(head_input, "classifier");
  }

 private:
  at::Tensor ApplyMasterLinear(const at::Tensor& x, const std::string& module_name) const {
    return at::linear(x, weights_->FindParameter(module_name + ".weight")->master,
                      weights_->FindParameter(module_name + ".bias")->master);
  }

  const ParameterStore* weights_;
  bool has_input_dropout_;
};

}  // namespace

std::unique_ptr<OutputHead> MakeOutputHead(const Architecture& architecture,
                                           const ParameterStore& weights) {
  if (architecture.head_kind() == HeadKind::kClassifier) {
    return std::make_unique<ClassifierHead>(&weights, architecture.has_pooler_input_dropout);
  }
  return std::make_unique<LanguageModelHead>(
      weights.FindParameter(architecture.has_tied_head ? "tokens.weight" : "head.weight"));
}

}  // namespace baton
