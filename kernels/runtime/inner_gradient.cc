#include "kernels/runtime/inner_gradient.h"

#include <c10/core/AutogradState.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <utility>

#include "base/logging.h"

namespace baton {
namespace {

thread_local bool is_inside_inner_loss = false;

// Enables grad mode, and keeps backward passes on this thread. On autograd's device thread, the
// gradients' nodes would take their sequence numbers from another counter, and the summation order
// of the outer backward pass would depend on that thread's history.
class InnerLossScope {
 public:
  InnerLossScope() {
    c10::AutogradState::get_tls_state().set_grad_mode(true);
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  }
  InnerLossScope(const InnerLossScope&) = delete;
  InnerLossScope& operator=(const InnerLossScope&) = delete;
  ~InnerLossScope() {
    c10::AutogradState::set_tls_state(outer_state_);
    is_inside_inner_loss = was_inside_inner_loss_;
  }

 private:
  c10::AutogradState outer_state_ = c10::AutogradState::get_tls_state();
  bool was_inside_inner_loss_ = std::exchange(is_inside_inner_loss, true);
};

}  // namespace

Tensors ComputeInnerGradients(const Tensors& inputs, const InnerLossFunction& compute_loss) {
  CHECK(!c10::InferenceMode::is_enabled())
      << "ComputeInnerGradients() can't run under c10::InferenceMode; use at::NoGradGuard";
  const bool is_differentiable = at::GradMode::is_enabled();
  const InnerLossScope scope;
  // An alias has its own autograd node, so the backward pass stops there and takes no other path.
  Tensors aliases;
  for (const at::Tensor& input : inputs) {
    aliases.push_back(is_differentiable && input.requires_grad() ? input.alias()
                                                                 : input.detach().requires_grad_());
  }
  const at::Tensor loss = compute_loss(aliases).sum();
  // create_graph selects other formulas for some ops, such as SiLU. It is always set, so that a
  // recomputation rounds as the first forward pass did.
  Tensors gradients = loss.requires_grad()
                          ? torch::autograd::grad({loss}, aliases, {}, /*retain_graph=*/true,
                                                  /*create_graph=*/true, /*allow_unused=*/true)
                          : Tensors(inputs.size());
  for (size_t i = 0; i < gradients.size(); ++i) {
    CHECK(gradients[i].defined()) << "the inner loss does not depend on inputs[" << i
                                  << "]; it must use its argument, not a captured tensor";
    if (!is_differentiable) gradients[i] = gradients[i].detach();
  }
  return gradients;
}

bool IsInsideInnerLoss() { return is_inside_inner_loss; }

}  // namespace baton
