// LoRA in ApplyLinear() and ApplyMlp(), against the merged weights in fp64 ATen.
#include "kernels/ops/lora.h"

#include <ATen/core/grad_mode.h>

#include <format>
#include <map>
#include <optional>

#include "kernels/ops/linear.h"
#include "kernels/ops/mlp.h"
#include "kernels/runtime/platform.h"
#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

using Tensors = std::vector<at::Tensor>;

constexpr int64_t kHiddenSize = 48;
constexpr int64_t kIntermediateSize = 64;
constexpr int64_t kLayerCount = 3;
constexpr double kScale = 0.75;

struct LoraCase {
  int64_t row_count, rank;
  std::vector<FeatureRange> in_ranges, out_ranges;  // Empty for no update.
};

// 301 rows are enough for the CPU's GEMMs to partition them over two threads.
std::vector<LoraCase> ListCases() {
  return {{301, 8, {{0, 32}, {32, 16}, {48, 16}}, {{0, kHiddenSize}}},
          {37, 5, {{3, 10}, {41, 23}}, {}},
          {1, 12, {{0, 7}, {9, 55}}, {{0, 1}, {7, 30}}},
          {9, 1, {}, {{0, 20}, {20, 28}}},
          {0, 2, {{0, 64}}, {{0, kHiddenSize}}}};
}

// kLayerCount frozen MLPs with LoRA, and fp64 copies of their weights as autograd leaves.
class LoraMlps {
 public:
  LoraMlps(KernelRun& run, const LoraCase& test_case, bool is_gated = false)
      : case_(test_case),
        store_(ListSpecs(test_case, (is_gated ? 2 : 1) * kIntermediateSize), run.device(),
               run.type(), /*is_trainable=*/true) {
    for (const Parameter& weight : store_.parameters()) {
      const at::Tensor values = run.MakeNormal(weight.master.sizes(), run.type(), 0.125);
      store_.SetWeight(weight, values);
      references_[weight.name] = values.to(at::kCPU, at::kDouble, false, true).requires_grad_();
    }
  }

  ParameterStore& store() { return store_; }

  // `layer` -1 is the stack of all layers.
  Parameter GetWeight(const std::string& name, int64_t layer) const {
    if (layer >= 0) return *store_.FindParameter(std::format("{}.{}", layer, name));
    std::vector<const Parameter*> layers;
    layers.reserve(kLayerCount);
    for (int64_t i = 0; i < kLayerCount; ++i)
      layers.push_back(store_.FindParameter(std::format("{}.{}", i, name)));
    return StackParameters(layers);
  }

  at::Tensor RunLinear(const at::Tensor& x, int64_t layer, const WeightGradSink* sink) const {
    const Parameter bias = GetWeight("bias", layer);
    const std::optional<LoraWeights> lora = GetLora("in", layer);
    return ApplyLinear(x, store_.BindPreparedWeights(GetWeight("in", layer)), &bias, sink,
                       lora ? &*lora : nullptr);
  }

  at::Tensor RunMlp(const at::Tensor& x, Activation activation, int64_t layer,
                    const WeightGradSink* sink) const {
    const Parameter bias = GetWeight("bias", layer);
    const std::optional<LoraWeights> in_lora = GetLora("in", layer);
    const std::optional<LoraWeights> out_lora = GetLora("out", layer);
    return ApplyMlp(x,
                    {store_.BindPreparedWeights(GetWeight("in", layer)), &bias, activation,
                     store_.BindPreparedWeights(GetWeight("out", layer)),
                     in_lora ? &*in_lora : nullptr, out_lora ? &*out_lora : nullptr},
                    sink, MlpFusion{.is_forward_fused = true, .is_backward_fused = true});
  }

  at::Tensor RunReferenceLinear(const at::Tensor& x, int64_t layer) const {
    return at::linear(x, MergeWeight("in", layer), references_.at(std::format("{}.bias", layer)));
  }

  at::Tensor RunReferenceMlp(const at::Tensor& x, Activation activation, int64_t layer) const {
    const at::Tensor y = RunReferenceLinear(x, layer);
    return at::linear(
        activation == Activation::kSwiGlu
            ? at::silu(y.slice(1, 0, kIntermediateSize)) * y.slice(1, kIntermediateSize)
            : at::gelu(y, "tanh"),
        MergeWeight("out", layer));
  }

  void ExpectGradientsMatch(double tolerance) const {
    for (const Parameter& weight : store_.parameters()) {
      if (!weight.grad.defined()) continue;
      const at::Tensor& reference = references_.at(weight.name);
      const at::Tensor expected =
          reference.grad().defined() ? reference.grad() : at::zeros_like(reference);
      EXPECT_TRUE(IsClose(weight.grad, expected, tolerance)) << weight.name;
    }
  }

 private:
  static std::vector<ParameterSpec> ListSpecs(const LoraCase& test_case, int64_t in_size) {
    std::vector<ParameterSpec> specs, frozen_specs;
    for (int64_t layer = 0; layer < kLayerCount; ++layer) {
      const auto declare = [&](const char* module, int64_t out_features, int64_t in_features,
                               const std::vector<FeatureRange>& ranges) {
        const std::string name = std::format("{}.{}", layer, module);
        frozen_specs.push_back({name, {out_features, in_features}, true, /*needs_master=*/false});
        if (ranges.empty()) return;
        int64_t row_count = 0;
        for (const FeatureRange& range : ranges) row_count += range.count;
        specs.push_back({name + ".down", {std::ssize(ranges) * test_case.rank, in_features}});
        specs.push_back({name + ".up", {row_count, test_case.rank}});
      };
      declare("in", in_size, kHiddenSize, test_case.in_ranges);
      declare("out", kHiddenSize, kIntermediateSize, test_case.out_ranges);
      frozen_specs.push_back({std::format("{}.bias", layer), {in_size}, true});
    }
    specs.append_range(frozen_specs);
    return specs;
  }

  const std::vector<FeatureRange>& GetRanges(const std::string& module) const {
    return module == "in" ? case_.in_ranges : case_.out_ranges;
  }

  std::optional<LoraWeights> GetLora(const std::string& module, int64_t layer) const {
    if (GetRanges(module).empty()) return std::nullopt;
    return LoraWeights{GetWeight(module + ".down", layer), GetWeight(module + ".up", layer),
                       GetRanges(module), kScale};
  }

  at::Tensor MergeWeight(const std::string& module, int64_t layer) const {
    const std::string name = std::format("{}.{}", layer, module);
    at::Tensor weight = references_.at(name).clone();
    for (int64_t index = 0, row = 0; const auto& [begin, count] : GetRanges(module)) {
      const at::Tensor down = references_.at(name + ".down").split(case_.rank)[index++];
      weight.narrow(0, begin, count) +=
          kScale * references_.at(name + ".up").narrow(0, row, count).mm(down);
      row += count;
    }
    return weight;
  }

  LoraCase case_;
  ParameterStore store_;
  std::map<std::string, at::Tensor> references_;
};

at::Tensor CopyToDouble(const at::Tensor& x) {
  return x.detach().to(at::kCPU, at::kDouble, /*non_blocking=*/false, /*copy=*/true);
}

// Checks a linear layer and an MLP, each with and without a gradient for its input.
void ExpectTrainingMatches(KernelRun& run, LoraMlps& mlps, int64_t row_count, Activation activation,
                           bool defers_jobs, double tolerance) {
  std::vector<DeferredWeightGrad> jobs;
  const WeightGradSink collect = [&](DeferredWeightGrad job) { jobs.push_back(std::move(job)); };
  const WeightGradSink* sink = defers_jobs ? &collect : nullptr;
  for (const bool is_mlp : {false, true}) {
    for (const bool x_requires_grad : {true, false}) {
      const int64_t layer = is_mlp ? 1 : 0;
      const at::Tensor x =
          run.MakeNormal({row_count, kHiddenSize}, run.type()).requires_grad_(x_requires_grad);
      const auto run_op = [&] {
        return is_mlp ? mlps.RunMlp(x, activation, layer, sink) : mlps.RunLinear(x, layer, sink);
      };
      const at::Tensor out = run_op();
      const at::Tensor reference_x = CopyToDouble(x).requires_grad_();
      const at::Tensor expected = is_mlp ? mlps.RunReferenceMlp(reference_x, activation, layer)
                                         : mlps.RunReferenceLinear(reference_x, layer);
      EXPECT_TRUE(IsClose(out, expected, tolerance));
      const at::Tensor out_grad = run.MakeNormal(out.sizes(), run.type());
      if (out.requires_grad()) out.backward(out_grad);
      expected.backward(CopyToDouble(out_grad));
      if (x_requires_grad) {
        EXPECT_TRUE(IsClose(x.grad(), reference_x.grad(), tolerance));
      }
      const at::NoGradGuard no_grad;
      EXPECT_TRUE(run_op().equal(out));
    }
  }
  if (defers_jobs) {
    EXPECT_FALSE(mlps.store().flat_trainable().grad.any().item<bool>());
  }
  for (const DeferredWeightGrad& job : jobs) RunWeightGrad(job);
  mlps.ExpectGradientsMatch(tolerance);
}

// Twice the tolerance of one op: the MLP's path has twice the roundings of a plain MLP.
TEST_P(KernelTest, LoraMatchesMergedWeights) {
  if (GetParam().simd_target != 0) GTEST_SKIP() << "independent of the instruction set";
  KernelRun run = MakeTestedRun({});
  for (const LoraCase& test_case : ListCases()) {
    for (const bool is_gated : {false, true}) {
      for (const bool defers_jobs : {false, true}) {
        SCOPED_TRACE(std::format("row_count={} is_gated={} defers_jobs={}", test_case.row_count,
                                 is_gated, defers_jobs));
        LoraMlps mlps(run, test_case, is_gated);
        ExpectTrainingMatches(run, mlps, test_case.row_count,
                              is_gated ? Activation::kSwiGlu : Activation::kGeluTanh, defers_jobs,
                              2 * GetTolerance(run.type()));
      }
    }
  }
}

// The tolerance is e5m2's unit roundoff times 4, which covers the largest of thousands of errors.
TEST_P(KernelTest, LoraIsWithinFp8ErrorOnFp8Weights) {
  if (GetParam().simd_target != 0 || GetParam().type != at::kBFloat16 ||
      (GetParam().device == at::kCUDA && GetComputeCapabilityMajor(at::kCUDA) < 9)) {
    GTEST_SKIP() << "fp8 requires bf16 and, on a GPU, fp8 tensor cores";
  }
  KernelRun run = MakeTestedRun({});
  LoraMlps mlps(run, ListCases().front());
  mlps.store().EnableFp8();
  ExpectTrainingMatches(run, mlps, 37, Activation::kGeluTanh, /*defers_jobs=*/true, 0.5);
}

TEST_P(KernelTest, StackedLoraMatchesSeparateLayers) {
  if (GetParam().simd_target != 0) GTEST_SKIP() << "independent of the instruction set";
  KernelRun run = MakeTestedRun({});
  const double tolerance = 2 * GetTolerance(run.type());
  for (const LoraCase& test_case : ListCases()) {
    SCOPED_TRACE(std::format("row_count={}", test_case.row_count));
    const LoraMlps mlps(run, test_case);
    const at::Tensor x =
        run.MakeNormal({kLayerCount * test_case.row_count, kHiddenSize}, run.type());
    Tensors expected_linear, expected_mlp;
    for (int64_t layer = 0; const at::Tensor& rows : CopyToDouble(x).tensor_split(kLayerCount)) {
      expected_linear.push_back(mlps.RunReferenceLinear(rows, layer));
      expected_mlp.push_back(mlps.RunReferenceMlp(rows, Activation::kGeluTanh, layer++));
    }
    EXPECT_TRUE(IsClose(mlps.RunLinear(x, -1, nullptr), at::cat(expected_linear), tolerance));
    EXPECT_TRUE(IsClose(mlps.RunMlp(x, Activation::kGeluTanh, -1, nullptr), at::cat(expected_mlp),
                        tolerance));
  }
}

}  // namespace
}  // namespace baton::test
