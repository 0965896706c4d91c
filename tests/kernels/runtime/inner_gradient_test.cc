// Inner gradients against closed forms: in training, in evaluation and in a CUDA graph.
#include "kernels/runtime/inner_gradient.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <stdexcept>

#include "kernels/ops/add_norm.h"
#include "kernels/ops/linear.h"
#include "kernels/runtime/cuda_graph.h"
#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

std::vector<ParameterSpec> ListLinearSpecs() { return {{"weight", {8, 16}}, {"bias", {8}}}; }

// Returns the gradient of |silu(linear(x)) - target|^2 / 2 with respect to x.
at::Tensor ComputeLinearGradient(const KernelRun& run, const at::Tensor& x,
                                 const at::Tensor& target, const WeightGradSink* sink = nullptr) {
  return ComputeInnerGradients({x}, [&](const Tensors& inputs) {
    const at::Tensor y = ApplyLinear(inputs[0], run["weight"], &run["bias"], sink);
    return (at::silu(y) - target).square() / 2;
  })[0];
}

// The target depends on x, so the inner gradient must ignore a path that the outer one must take.
TEST_P(KernelTest, InnerGradientAndItsGradientsMatchClosedForm) {
  if (GetParam().simd_target != 0 || GetParam().type == at::kBFloat16)
    GTEST_SKIP() << "the tolerance is that of one rounding, and there is no SIMD kernel";
  ExpectMatchesReference(ListLinearSpecs(), [](KernelRun& run) -> Tensors {
    const at::Tensor x = run.MakeInput(5, 16, run.type(), 0.25);
    const at::Tensor target = x.narrow(1, 0, 8) + run.MakeInput(5, 8, run.type());
    if (!run.is_reference()) return {ComputeLinearGradient(run, x, target)};
    const at::Tensor y = at::linear(x, run["weight"].master, run["bias"].master);
    const at::Tensor gate = y.sigmoid();
    return {((y * gate - target) * gate * (1 + y * (1 - gate))).mm(run["weight"].master)};
  });
}

TEST_P(KernelTest, InnerGradientIsIndependentOfGradModeAndChangesNoWeightGradient) {
  KernelRun run = MakeTestedRun(ListLinearSpecs());
  const at::Tensor x = run.MakeInput(5, 16, run.type());
  const at::Tensor target = run.MakeInput(5, 8, run.type());
  const at::Tensor initial_grad = run.store().flat_trainable().grad.clone();
  const WeightGradSink sink = [](const DeferredWeightGrad&) { FAIL() << "the sink was called"; };
  const at::Tensor in_training = ComputeLinearGradient(run, x, target, &sink);
  {
    const at::NoGradGuard no_grad;
    const at::Tensor in_evaluation = ComputeLinearGradient(run, x, target, &sink);
    EXPECT_FALSE(at::GradMode::is_enabled());
    EXPECT_FALSE(in_evaluation.requires_grad());
    EXPECT_TRUE(in_evaluation.equal(in_training));
  }
  EXPECT_TRUE(run.store().flat_trainable().grad.equal(initial_grad));
  EXPECT_FALSE(run.inputs()[0].grad().defined());
  run.RunBackward({in_training});
  EXPECT_FALSE(run.store().flat_trainable().grad.equal(initial_grad));
}

TEST_P(KernelTest, InnerGradientRunsInGraph) {
  KernelRun run = MakeTestedRun(ListLinearSpecs());
  const Tensors examples = {run.MakeNormal({5, 16}, run.type()),
                            run.MakeNormal({5, 8}, run.type())};
  const at::Device device = examples[0].device();
  c10::OptionalStreamGuard guard;
  if (device.is_cuda()) {
    const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
    cuda.getStream(device).synchronize();
    guard.reset_stream(cuda.getStreamFromGlobalPool(device));
  }
  for (const bool is_training : {false, true}) {
    const at::AutoGradMode grad_mode(is_training);
    const auto run_step = [&](const Tensors& inputs) -> Tensors {
      const at::Tensor target = inputs[1].detach().requires_grad_();
      const at::Tensor gradient = ComputeLinearGradient(run, inputs[0], target);
      if (!is_training) return {gradient};
      gradient.square().sum().backward();
      return {target.grad()};
    };
    const Tensors inputs = {examples[0] * 2, examples[1] + 1};
    const at::Tensor expected = run_step(inputs)[0];
    GraphMemoryPool pool(device, /*reserved_bytes=*/1 << 24);
    CudaGraph graph(pool, examples, run_step);
    EXPECT_TRUE(IsClose(graph.Replay(inputs)[0], expected, GetTolerance(run.type())));
  }
}

TEST(InnerGradient, RejectsFusedOpsAndUnusedInputs) {
  KernelRun run({{"norm", {8}}}, {at::kCPU, at::kFloat}, /*is_reference=*/false);
  const at::Tensor x = run.MakeInput(2, 8, at::kFloat);
  const at::Tensor initial_grad = run["norm"].grad.clone();
  const auto normalize = [&](const at::Tensor& rows) {
    return ApplyAddNorm(rows, {}, {&run["norm"]}, at::kFloat).normed;
  };
  const auto get_error = [&](const InnerLossFunction& compute_loss) -> std::string {
    try {
      ComputeInnerGradients({x}, compute_loss);
    } catch (const std::logic_error& error) {
      return error.what();
    }
    return "";
  };
  for (const bool is_training : {false, true}) {
    const at::AutoGradMode grad_mode(is_training);
    EXPECT_TRUE(get_error([&](const Tensors& inputs) {
                  return normalize(inputs[0]);
                }).contains("use ATen ops or ApplyLinear()"));
    EXPECT_TRUE(get_error([&](const Tensors&) { return x * 2; }).contains("inputs[0]"));
    EXPECT_EQ(get_error([&](const Tensors& inputs) { return inputs[0] * normalize(x); }), "");
    EXPECT_EQ(at::GradMode::is_enabled(), is_training);
    EXPECT_FALSE(IsInsideInnerLoss());
  }
  EXPECT_TRUE(run["norm"].grad.equal(initial_grad));
}

}  // namespace
}  // namespace baton::test
