// The MLP's epilogues, stacked weights, packed weights and fp8.
#include "kernels/ops/linear.h"

#include <ATen/core/grad_mode.h>

#include <cmath>
#include <format>

#include "kernels/ops/fp8.h"
#include "kernels/ops/gemm.h"
#include "kernels/ops/mlp.h"
#include "kernels/ops/optimizer_update.h"
#include "kernels/runtime/platform.h"
#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

using Tensors = std::vector<at::Tensor>;

constexpr MlpFusion kAllFusions[] = {{false, false}, {true, false}, {false, true}, {true, true}};

// A GEMM does not depend on Highway's target, so these tests skip the extra ones.
#define SKIP_EXTRA_SIMD_TARGETS() \
  if (GetParam().simd_target != 0) GTEST_SKIP() << "independent of the instruction set"

#define SKIP_UNLESS_FP8_IS_SUPPORTED()                                              \
  SKIP_EXTRA_SIMD_TARGETS();                                                        \
  if (GetParam().type != at::kBFloat16 ||                                           \
      (GetParam().device == at::kCUDA && GetComputeCapabilityMajor(at::kCUDA) < 9)) \
  GTEST_SKIP() << "fp8 requires bf16 and, on a GPU, fp8 tensor cores"

// Returns a store with normally distributed weights of standard deviation 1/8.
ParameterStore MakeStore(KernelRun& run, const std::vector<ParameterSpec>& specs,
                         bool is_trainable = true) {
  ParameterStore store(specs, run.device(), run.type(), is_trainable);
  const at::Tensor master = store.flat_all().master;
  master.copy_(run.MakeNormal(master.sizes(), run.type(), 0.125));
  store.RefreshComputeCopies();
  return store;
}

Parameter BindWeight(const ParameterStore& store, std::string_view name) {
  return store.BindPreparedWeights(*store.FindParameter(name));
}

at::Tensor ToDouble(const at::Tensor& x) { return x.detach().to(at::kCPU).to(at::kDouble); }

double ComputeRelativeError(const at::Tensor& actual, const at::Tensor& expected) {
  return ((ToDouble(actual) - expected).norm() / expected.norm()).item<double>();
}

at::Tensor ComputeReferenceMlp(const at::Tensor& x, const at::Tensor& in_weight,
                               const at::Tensor& bias, const at::Tensor& out_weight) {
  return at::linear(at::gelu(at::linear(x, in_weight, bias), "tanh"), out_weight);
}

// cuBLASLt has no GELU epilogue for an intermediate size of 44.
TEST_P(KernelTest, MlpMatchesReferenceWithEveryFusion) {
  SKIP_EXTRA_SIMD_TARGETS();
  for (const auto& [row_count, size] : {std::pair(0, 64), std::pair(37, 44), std::pair(150, 128)}) {
    for (const MlpFusion fusion : kAllFusions) {
      SCOPED_TRACE(std::format("row_count={} size={} fusion={},{}", row_count, size,
                               fusion.is_forward_fused, fusion.is_backward_fused));
      const std::vector<ParameterSpec> specs = {
          {"in", {size, 32}}, {"bias", {size}}, {"out", {24, size}}};
      ExpectMatchesReference(specs, [&](KernelRun& run) {
        const auto run_mlp = [&](const Parameter* bias) {
          const at::Tensor x = run.MakeInput(row_count, 32, run.type(), 0.25);
          if (!run.is_reference()) {
            return ApplyMlp(x, {run["in"], bias, Activation::kGeluTanh, run["out"]}, nullptr,
                            fusion);
          }
          return ComputeReferenceMlp(x, run["in"].master,
                                     bias != nullptr ? bias->master : at::Tensor(),
                                     run["out"].master);
        };
        return Tensors{run_mlp(&run["bias"]), run_mlp(nullptr)};
      });
    }
  }
}

// The weights are frozen, as with LoRA, so only the store tells that a recomputation may follow.
TEST_P(KernelTest, MlpHasTheSameBitsWithoutGradModeAndSupportsFrozenWeights) {
  SKIP_EXTRA_SIMD_TARGETS();
  KernelRun run = MakeTestedRun({});
  const ParameterStore store =
      MakeStore(run, {{"in", {128, 64}, true}, {"bias", {128}, true}, {"out", {64, 128}, true}});
  const Parameter in_weight = BindWeight(store, "in");
  const Parameter out_weight = BindWeight(store, "out");
  const MlpWeights weights = {in_weight, store.FindParameter("bias"), Activation::kGeluTanh,
                              out_weight};
  for (const MlpFusion fusion : kAllFusions) {
    const at::Tensor x = run.MakeNormal({70, 64}, run.type()).requires_grad_();
    const at::Tensor out = ApplyMlp(x, weights, nullptr, fusion);
    out.sum().backward();
    const at::Tensor reference_x = ToDouble(x).requires_grad_();
    ComputeReferenceMlp(reference_x, ToDouble(in_weight.master), ToDouble(weights.in_bias->master),
                        ToDouble(out_weight.master))
        .sum()
        .backward();
    EXPECT_TRUE(IsClose(x.grad(), reference_x.grad(), GetTolerance(run.type())));
    const at::NoGradGuard no_grad;
    EXPECT_TRUE(ApplyMlp(x, weights, nullptr, fusion).equal(out));
  }
}

TEST_P(KernelTest, StackedWeightsMatchSeparateLayers) {
  SKIP_EXTRA_SIMD_TARGETS();
  // With two threads, three layers use both of sgemm's partitions of a batch.
  constexpr int64_t kLayerCount = 3;
  constexpr int64_t kRowCount = 21;
  std::vector<ParameterSpec> specs;
  for (int64_t layer = 0; layer < kLayerCount; ++layer) {
    specs.insert(specs.end(), {{"in", {72, 40}}, {"bias", {72}}, {"out", {40, 72}}});
  }
  KernelRun run = MakeTestedRun({});
  const ParameterStore store = MakeStore(run, specs);
  const std::vector<Parameter>& parameters = store.parameters();
  const auto stack = [&](int first, int second, int third) {
    return StackParameters(std::array{&parameters[first], &parameters[second], &parameters[third]});
  };
  const Parameter in_weight = stack(0, 3, 6);
  const Parameter bias = stack(1, 4, 7);
  const Parameter out_weight = stack(2, 5, 8);
  const at::Tensor x = run.MakeNormal({kLayerCount * kRowCount, 40}, run.type());
  Tensors expected_linear, expected_mlp;
  for (int64_t layer = 0; layer < kLayerCount; ++layer) {
    const at::Tensor rows = ToDouble(x).narrow(0, layer * kRowCount, kRowCount);
    const auto get_weight = [&](int index) {
      return ToDouble(parameters[3 * layer + index].master);
    };
    expected_linear.push_back(at::linear(rows, get_weight(0), get_weight(1)));
    expected_mlp.push_back(ComputeReferenceMlp(rows, get_weight(0), get_weight(1), get_weight(2)));
  }
  const double tolerance = GetTolerance(run.type());
  EXPECT_TRUE(
      IsClose(ApplyLinear(x, in_weight, &bias, nullptr), at::cat(expected_linear), tolerance));
  for (const MlpFusion fusion : kAllFusions) {
    EXPECT_TRUE(
        IsClose(ApplyMlp(x, {in_weight, &bias, Activation::kGeluTanh, out_weight}, nullptr, fusion),
                at::cat(expected_mlp), tolerance));
  }
  EXPECT_THROW(stack(0, 3, 3), std::logic_error);
  EXPECT_THROW(stack(6, 3, 0), std::logic_error);
  EXPECT_THROW(ApplyLinear(x.slice(0, 1), in_weight, &bias, nullptr), std::logic_error);
  EXPECT_THROW(ApplyLinear(x.clone().requires_grad_(), in_weight, &bias, nullptr),
               std::logic_error);
}

// The packed copy is of another matrix than b, so the result shows which one the GEMM has read.
TEST_P(KernelTest, GemmReadsThePackedOperand) {
  SKIP_EXTRA_SIMD_TARGETS();
  if (GetParam().device != at::kCPU || GetParam().type == at::kDouble) GTEST_SKIP() << "CPU only";
  KernelRun run = MakeTestedRun({});
  const at::Tensor a = run.MakeNormal({512, 192}, run.type());
  for (const at::Tensor& b :
       {run.MakeNormal({192, 256}, run.type()), run.MakeNormal({256, 192}, run.type()).t()}) {
    GemmOptions options;
    PackGemmOperand(b, options.packed_b);
    if (!options.packed_b.defined()) GTEST_SKIP() << "oneDNN has no blocked layout for this type";
    EXPECT_TRUE(IsClose(ComputeGemmWithOptions(a, at::zeros_like(b), options),
                        ToDouble(a).mm(ToDouble(b)), GetTolerance(run.type())));
  }
}

TEST_P(KernelTest, PackedWeightsMatchReference) {
  SKIP_EXTRA_SIMD_TARGETS();
  if (GetParam().device != at::kCPU || GetParam().type == at::kDouble) GTEST_SKIP() << "CPU only";
  for (const int64_t row_count : {1, 587}) {
    ExpectMatchesReference({{"weight", {131, 77}}, {"bias", {131}}}, [&](KernelRun& run) {
      const Parameter weight = BindWeight(run.store(), "weight");
      if (!run.is_reference()) weight.prepared_weights->SetFormat(WeightFormat::kPacked);
      const auto make_input = [&] { return run.MakeInput(row_count, 77, run.type()); };
      ApplyLinear(make_input(), weight, nullptr, nullptr);
      // The first call's copy is now stale.
      run.store().flat_all().master.neg_();
      run.store().flat_all().compute.copy_(run.store().flat_all().master);
      return Tensors{ApplyLinear(make_input(), weight, &run["bias"], nullptr),
                     ApplyLinear(make_input(), weight.SliceRows(64, 50), nullptr, nullptr)};
    });
  }
}

TEST_P(KernelTest, PreparedWeightsAreRefreshedInPlaceOncePerUpdate) {
  SKIP_UNLESS_FP8_IS_SUPPORTED();
  KernelRun run = MakeTestedRun({});
  ParameterStore store = MakeStore(run, {{"trainable", {4, 4}}, {"frozen", {4, 4}, true}});
  const auto get_copies = [&](const char* name) {
    const Parameter weight = BindWeight(store, name);
    return weight.prepared_weights->GetCopies(
        weight.compute, weight.grad.defined(), [](const at::Tensor& source, Tensors& copies) {
          if (copies.empty()) copies = {at::empty_like(source), at::zeros({}, at::kLong)};
          copies[0].copy_(source);
          copies[1].add_(1);
        });
  };
  const Tensors trainable = get_copies("trainable");
  const Tensors frozen = get_copies("frozen");
  const auto expect_refresh_counts = [&](int64_t trainable_count, int64_t frozen_count) {
    store.RefreshPreparedWeights();
    EXPECT_TRUE(trainable[0].equal(store.FindParameter("trainable")->compute));
    get_copies("trainable");
    EXPECT_EQ(trainable[1].item<int64_t>(), trainable_count);
    EXPECT_EQ(frozen[1].item<int64_t>(), frozen_count);
  };
  expect_refresh_counts(1, 1);
  const Parameter& flat = store.flat_trainable();
  const at::Tensor one = flat.grad.new_ones({});
  ApplySgdUpdate(flat, at::ones_like(flat.grad), one, 1, 0.5);
  expect_refresh_counts(2, 1);
  flat.grad.fill_(1);
  ApplyAdamWUpdate(flat.SliceRows(0, 8), flat.grad.new_zeros({8}), flat.grad.new_zeros({8}), one,
                   {.learning_rate = 0.5});
  expect_refresh_counts(3, 1);
  flat.compute.zero_();  // A write through ATen, as after the all-gather of sharded weights.
  expect_refresh_counts(4, 1);
  store.RefreshComputeCopies();
  expect_refresh_counts(5, 2);
  EXPECT_THROW(store.EnableFp8(), std::logic_error);
}

// Returns the smallest power of two that divides max |x| into the range of `fp8_type`.
double ComputeExpectedScale(const at::Tensor& x, at::ScalarType fp8_type) {
  const double largest_value = fp8_type == at::kFloat8_e4m3fn ? 448 : 57344;
  const auto max_abs = x.abs().max().item<double>();
  double scale = 0x1p-63;
  while (max_abs / scale > largest_value) scale *= 2;
  return scale;
}

at::Tensor RoundToFp8(const at::Tensor& x, at::ScalarType fp8_type) {
  const double scale = ComputeExpectedScale(x, fp8_type);
  return (ToDouble(x) / scale).to(at::kFloat).to(fp8_type).to(at::kDouble) * scale;
}

TEST_P(KernelTest, Fp8QuantizationEqualsAtenCasts) {
  SKIP_UNLESS_FP8_IS_SUPPORTED();
  KernelRun run = MakeTestedRun({});
  const auto make_matrix = [&](int64_t row_count, int64_t column_count, double scale) {
    return run.MakeNormal({row_count, column_count}, run.type(), scale);
  };
  const auto get_bytes = [](const at::Tensor& x) { return x.view(at::kByte).cpu(); };
  // The maxima 1.75 and its successor in bf16 are on either side of a change of scale.
  for (const at::Tensor& x :
       {make_matrix(1, 16, 1), make_matrix(37, 48, 1e-7).pow(3), make_matrix(1030, 1040, 300),
        make_matrix(64, 64, 0), make_matrix(16, 32, 2).clamp(-1.75, 1),
        make_matrix(16, 32, 2).clamp(-1, 1.7578125), make_matrix(32, 17, 1).t(),
        make_matrix(1, 33, 1).slice(1, 1)}) {
    for (const at::ScalarType type : {at::kFloat8_e4m3fn, at::kFloat8_e5m2}) {
      SCOPED_TRACE(c10::str(x.sizes(), type));
      const double scale = ComputeExpectedScale(x, type);
      const at::Tensor expected = get_bytes((x.cpu().to(at::kFloat) / scale).to(type));
      const ScaledMatrix matrix = AllocateFp8Matrix(x, type, true, true);
      matrix.transposed.view(at::kByte).fill_(1);
      QuantizeToFp8(x, matrix);
      EXPECT_EQ(matrix.scale.item<double>(), scale);
      EXPECT_TRUE(get_bytes(matrix.values).equal(expected));
      EXPECT_TRUE(get_bytes(matrix.transposed)
                      .equal(at::constant_pad_nd(expected.t(), {0, (16 - x.size(0) % 16) % 16})));
    }
  }
}

// The reference rounds its operands to the same formats, so bf16's tolerance applies.
TEST_P(KernelTest, Fp8LinearMultipliesRoundedOperands) {
  SKIP_UNLESS_FP8_IS_SUPPORTED();
  for (const int64_t row_count : {1, 75}) {
    KernelRun run = MakeTestedRun({});
    ParameterStore store = MakeStore(run, {{"weight", {96, 80}}, {"bias", {96}}});
    store.EnableFp8();
    const Parameter weight = BindWeight(store, "weight");
    const Parameter& bias = *store.FindParameter("bias");
    const at::Tensor x = run.MakeNormal({row_count, 80}, run.type(), 3).requires_grad_();
    const at::Tensor out_grad = run.MakeNormal({row_count, 96}, run.type(), 1e-6);
    std::vector<DeferredWeightGrad> jobs;
    const WeightGradSink sink = [&](DeferredWeightGrad job) { jobs.push_back(std::move(job)); };
    const at::Tensor out = ApplyLinear(x, weight, &bias, &sink);
    out.backward(out_grad);
    ASSERT_EQ(jobs.size(), 1);
    RunWeightGrad(jobs[0]);
    RunWeightGrad(jobs[0]);

    const at::Tensor rounded_x = RoundToFp8(x, at::kFloat8_e4m3fn);
    const at::Tensor rounded_weight = RoundToFp8(weight.compute, at::kFloat8_e4m3fn);
    const at::Tensor rounded_grad = RoundToFp8(out_grad, at::kFloat8_e5m2);
    const double tolerance = GetTolerance(run.type());
    EXPECT_TRUE(
        IsClose(out, at::linear(rounded_x, rounded_weight, ToDouble(bias.master)), tolerance));
    EXPECT_TRUE(IsClose(x.grad(), rounded_grad.mm(rounded_weight), tolerance));
    EXPECT_TRUE(IsClose(weight.grad, 2 * rounded_grad.t().mm(rounded_x), tolerance));
    EXPECT_TRUE(IsClose(bias.grad, ToDouble(out_grad).sum(0), tolerance));
  }
}

// A rounding's relative error is at most 2^-4 in e4m3 and 2^-3 in e5m2, and about 0.42 of that in
// RMS. The output has four independent roundings to e4m3, and a gradient up to two more to e5m2.
TEST_P(KernelTest, Fp8MlpIsWithinFp8ErrorOfFp64) {
  SKIP_UNLESS_FP8_IS_SUPPORTED();
  KernelRun run = MakeTestedRun({});
  ParameterStore store = MakeStore(run, {{"in", {128, 64}}, {"bias", {128}}, {"out", {48, 128}}});
  store.EnableFp8();
  const Parameter in_weight = BindWeight(store, "in");
  const Parameter out_weight = BindWeight(store, "out");
  const MlpWeights weights = {in_weight, store.FindParameter("bias"), Activation::kGeluTanh,
                              out_weight};
  const at::Tensor x = run.MakeNormal({90, 64}, run.type()).requires_grad_();
  const at::Tensor out_grad = run.MakeNormal({90, 48}, run.type(), 1e-4);
  const at::Tensor out = ApplyMlp(x, weights, nullptr);
  out.backward(out_grad);

  const Tensors leaves = {x, in_weight.master, weights.in_bias->master, out_weight.master};
  Tensors references;
  for (const at::Tensor& leaf : leaves) references.push_back(ToDouble(leaf).requires_grad_());
  const at::Tensor expected =
      ComputeReferenceMlp(references[0], references[1], references[2], references[3]);
  expected.backward(ToDouble(out_grad));
  EXPECT_LT(ComputeRelativeError(out, expected.detach()), 0x1p-4);
  EXPECT_GT(ComputeRelativeError(out, expected.detach()), 0x1p-6) << "fp8 was not used";
  for (size_t i = 0; i < leaves.size(); ++i) {
    EXPECT_LT(ComputeRelativeError(leaves[i].grad(), references[i].grad()), 0x1p-3) << i;
  }
  const at::NoGradGuard no_grad;
  EXPECT_TRUE(ApplyMlp(x, weights, nullptr).equal(out));
}

TEST_P(KernelTest, Fp8HandlesUnalignedEmptyAndNonFiniteOperands) {
  SKIP_UNLESS_FP8_IS_SUPPORTED();
  KernelRun run = MakeTestedRun({});
  ParameterStore store = MakeStore(run, {{"weight", {32, 16}}});
  store.EnableFp8();
  const Parameter weight = BindWeight(store, "weight");
  const at::Tensor x = run.MakeNormal({5, 16}, run.type());
  EXPECT_TRUE(IsClose(ApplyLinear(x, weight.SliceRows(0, 24), nullptr, nullptr),
                      ToDouble(x).mm(ToDouble(weight.master).slice(0, 0, 24).t()),
                      GetTolerance(run.type())));
  ApplyLinear(x.slice(0, 0, 0).clone().requires_grad_(), weight, nullptr, nullptr).sum().backward();
  EXPECT_FALSE(weight.grad.any().item<bool>());
  EXPECT_THROW(ApplyLinear(x, StackParameters(std::array{&weight}), nullptr, nullptr),
               std::logic_error);
  // The optimizer skips a step by its non-finite gradient norm, so a cast must not saturate these.
  for (const float value : {INFINITY, NAN}) {
    x[3][7].fill_(value);
    EXPECT_TRUE(ApplyLinear(x, weight, nullptr, nullptr)[3].isnan().all().item<bool>());
  }
}

}  // namespace
}  // namespace baton::test
