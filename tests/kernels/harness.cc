#include "tests/kernels/harness.h"

#include <ATen/CPUGeneratorImpl.h>
#include <hwy/targets.h>
#include <torch/csrc/autograd/autograd.h>

#include <format>
#include <limits>

#include "kernels/runtime/platform.h"

namespace baton::test {
namespace {

std::vector<KernelBackend> ListBackends() {
  std::vector<KernelBackend> backends;
  for (const at::ScalarType type : {at::kDouble, at::kFloat, at::kBFloat16}) {
    backends.push_back({at::kCUDA, type});
    backends.push_back({at::kCPU, type});
  }
  // Better targets have lower bits. Skip the best, which simd_target = 0 above covers.
  for (int64_t remaining_targets = hwy::SupportedTargets();
       (remaining_targets &= remaining_targets - 1) != 0;) {
    const int64_t simd_target = remaining_targets & -remaining_targets;
    if (simd_target >= HWY_EMU128) break;
    backends.push_back({at::kCPU, at::kFloat, simd_target});
    backends.push_back({at::kCPU, at::kBFloat16, simd_target});
  }
  return backends;
}

std::string GetBackendName(const ::testing::TestParamInfo<KernelBackend>& info) {
  const KernelBackend& backend = info.param;
  return std::format("{}_{}",
                     backend.simd_target != 0 ? hwy::TargetName(backend.simd_target)
                                              : c10::DeviceTypeName(backend.device),
                     c10::toString(backend.type));
}

// Runs `body` forward and backward, and returns all outputs and gradients with their names.
std::vector<std::pair<std::string, at::Tensor>> CollectResults(
    KernelRun run, const std::function<std::vector<at::Tensor>(KernelRun&)>& body) {
  const std::vector<at::Tensor> outputs = body(run);
  run.RunBackward(outputs);
  std::vector<std::pair<std::string, at::Tensor>> results;
  results.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    results.emplace_back(std::format("output {}", i), outputs[i]);
  }
  for (size_t i = 0; i < run.inputs().size(); ++i) {
    results.emplace_back(std::format("gradient of input {}", i), run.inputs()[i].grad());
  }
  for (const Parameter& parameter : run.store().parameters()) {
    results.emplace_back("gradient of " + parameter.name, parameter.grad);
  }
  return results;
}

}  // namespace

KernelRun::KernelRun(const std::vector<ParameterSpec>& specs, const KernelBackend& backend,
                     bool is_reference)
    : is_reference_(is_reference),
      device_(is_reference ? at::kCPU : backend.device),
      tested_type_(backend.type),
      type_(is_reference ? at::kDouble : backend.type),
      generator_(at::detail::createCPUGenerator(1)),
      store_(specs, device_, type_, /*is_trainable=*/true) {
  for (const Parameter& parameter : store_.parameters()) {
    parameter.master.detach().copy_(MakeNormal(parameter.master.sizes(), type_));
    parameter.grad.copy_(MakeNormal(parameter.master.sizes(), type_));
  }
  store_.RefreshComputeCopies();
}

at::Tensor KernelRun::MakeNormal(at::IntArrayRef sizes, at::ScalarType type, double scale) {
  return (at::randn(sizes, generator_, at::kFloat) * scale).to(tested_type_).to(device_, type);
}

at::Tensor KernelRun::MakeInput(int64_t row_count, int64_t column_count, at::ScalarType type,
                                double scale) {
  const int64_t padding_columns = inputs_.size() % 2 == 0 ? 0 : 3;
  inputs_.push_back(
      MakeNormal({row_count, column_count + padding_columns}, type, scale).requires_grad_());
  return inputs_.back().slice(1, padding_columns);
}

at::Tensor KernelRun::MakeIndices(int64_t count, int64_t upper_bound) {
  return at::randint(upper_bound, {count}, generator_, at::kLong).to(device_);
}

DropoutOptions KernelRun::MakeDropout(double dropout_probability, int64_t row_count) {
  return {.probability = dropout_probability,
          .row_seeds = MakeIndices(row_count, std::numeric_limits<int64_t>::max()),
          .site = 5};
}

void KernelRun::RunBackward(const std::vector<at::Tensor>& outputs) {
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> grads;
  for (const at::Tensor& output : outputs) {
    if (!output.defined() || !output.requires_grad()) continue;
    roots.push_back(output);
    grads.push_back(MakeNormal(output.sizes(), output.scalar_type()));
  }
  if (!roots.empty()) torch::autograd::backward(roots, grads);
}

double GetTolerance(at::ScalarType type) {
  const double arithmetic_epsilon = type == at::kDouble ? 0x1p-52 : 0x1p-23;
  return 2 * (type == at::kBFloat16 ? 0x1p-7 : arithmetic_epsilon) + 64 * arithmetic_epsilon;
}

::testing::AssertionResult IsClose(const at::Tensor& actual, const at::Tensor& expected,
                                   double tolerance) {
  if (actual.defined() != expected.defined()) {
    return ::testing::AssertionFailure() << "only one of the tensors is defined";
  }
  if (!actual.defined()) return ::testing::AssertionSuccess();
  if (actual.sizes() != expected.sizes()) {
    return ::testing::AssertionFailure() << c10::str(actual.sizes(), " is not ", expected.sizes());
  }
  const at::Tensor reference = expected.detach().to(at::kCPU, at::kDouble);
  const at::Tensor error = (actual.detach().to(at::kCPU, at::kDouble) - reference).abs();
  const at::Tensor magnitude = reference.abs() + reference.square().mean().sqrt();
  if ((error <= tolerance * magnitude).all().item<bool>()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "a relative error of " << (error / magnitude).max().item<double>() << " exceeds "
         << tolerance;
}

void KernelTest::SetUp() {
  if (GetParam().device == at::kCUDA && !at::hasCUDA()) GTEST_SKIP() << "no CUDA device";
  InitializeKernels(2);
  if (GetParam().simd_target != 0) hwy::DisableTargets(GetParam().simd_target - 1);
}

void KernelTest::TearDown() { hwy::DisableTargets(0); }

void KernelTest::ExpectMatchesReference(const std::vector<ParameterSpec>& specs,
                                        const Body& body) const {
  const auto expected = CollectResults({specs, GetParam(), /*is_reference=*/true}, body);
  const auto actual = CollectResults(MakeTestedRun(specs), body);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(IsClose(actual[i].second, expected[i].second, GetTolerance(GetParam().type)))
        << expected[i].first;
  }
  if (GetParam().device != at::kCPU || GetParam().simd_target != 0) return;
  const auto repeated = CollectResults(MakeTestedRun(specs), body);
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(IsClose(repeated[i].second, actual[i].second, 0))
        << actual[i].first << ", run twice";
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, KernelTest, ::testing::ValuesIn(ListBackends()), GetBackendName);

}  // namespace baton::test
