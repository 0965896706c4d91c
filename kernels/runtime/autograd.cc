#include "kernels/runtime/autograd.h"

#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "base/logging.h"

namespace baton {
namespace {

using torch::autograd::AutogradContext;

bool RequiresGrad(const at::Tensor& x) { return x.defined() && x.requires_grad(); }

struct BackwardClosure : torch::CustomClassHolder {
  const char* name = nullptr;
  decltype(BackwardSpec::compute_grads) compute_grads;
  // For each autograd edge, its index in BackwardSpec::inputs, or -1 for a master weight.
  std::vector<int> edge_input_indices;
};

// A struct hides the tensor lists from Function::apply, which would treat them as inputs.
struct ForwardResults {
  const Tensors* outputs;
  const Tensors* saved;
  c10::intrusive_ptr<BackwardClosure> closure;
};

struct KernelFunction : torch::autograd::Function<KernelFunction> {
  static Tensors forward(AutogradContext* context, at::TensorList /*edges*/,
                         const ForwardResults& results) {
    context->set_materialize_grads(false);
    context->save_for_backward(*results.saved);
    context->saved_data["closure"] = at::IValue::make_capsule(results.closure);
    return *results.outputs;
  }

  static Tensors backward(AutogradContext* context, Tensors grads) {
    const auto closure = c10::static_intrusive_pointer_cast<BackwardClosure>(
        context->saved_data["closure"].toCapsule());
    // The last is for forward()'s `results` argument.
    Tensors edge_grads(closure->edge_input_indices.size() + 1);
    if (std::ranges::none_of(grads, &at::Tensor::defined)) return edge_grads;
    // Grad mode is enabled in a backward pass only by create_graph.
    CHECK(!at::GradMode::is_enabled())
        << "'" << closure->name << "' is not differentiable, so an inner loss can't apply this op "
        << "to its inputs; use ATen ops or ApplyLinear() in ComputeInnerGradients()";
    RECORD_USER_SCOPE(closure->name);
    for (at::Tensor& grad : grads) {
      if (grad.defined()) grad = grad.contiguous();
    }
    const Tensors input_grads = closure->compute_grads(context->get_saved_variables(), grads);
    for (size_t i = 0; i < closure->edge_input_indices.size(); ++i) {
      const int input_index = closure->edge_input_indices[i];
      if (input_index >= 0) edge_grads[i] = input_grads[input_index];
    }
    return edge_grads;
  }
};

}  // namespace

bool IsGradRequired(std::initializer_list<at::Tensor> inputs) {
  return at::GradMode::is_enabled() && std::ranges::any_of(inputs, RequiresGrad);
}

Tensors AttachBackward(const Tensors& outputs, BackwardSpec backward) {
  auto closure = c10::make_intrusive<BackwardClosure>();
  closure->name = backward.name;
  closure->compute_grads = std::move(backward.compute_grads);
  Tensors edges;
  for (int i = 0; i < std::ssize(backward.inputs); ++i) {
    if (!RequiresGrad(backward.inputs[i])) continue;
    edges.push_back(backward.inputs[i]);
    closure->edge_input_indices.push_back(i);
  }
  // Autograd only runs a node that has an edge. If no input requires a gradient, add an edge to a
  // trainable master weight; no gradient is passed along it.
  if (edges.empty()) {
    const auto trainable_master = std::ranges::find_if(backward.masters, RequiresGrad);
    if (trainable_master == backward.masters.end()) return outputs;
    edges.push_back(*trainable_master);
    closure->edge_input_indices.push_back(-1);
  }
  return KernelFunction::apply(at::TensorList(edges),
                               ForwardResults{&outputs, &backward.saved, closure});
}

}  // namespace baton
