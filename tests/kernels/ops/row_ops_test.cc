// Add-norm, QK-norm, activation and embedding at the sizes that select each CUDA code path, and
// with stacked parameters.
#include <ATen/core/grad_mode.h>

#include <format>
#include <stdexcept>
#include <utility>

#include "kernels/ops/activation.h"
#include "kernels/ops/add_norm.h"
#include "kernels/ops/embedding.h"
#include "kernels/ops/rotary.h"
#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

using Tensors = std::vector<at::Tensor>;

// The large sizes select nothing on the CPU, so one backend suffices there.
bool ShouldTestLargeSizes(const KernelBackend& backend) {
  if (backend.device == at::kCUDA) return backend.type != at::kDouble;
  return backend.type == at::kFloat && backend.simd_target == 0;
}

// Returns a Parameter without a gradient for the detached view `master`.
Parameter MakeFrozenParameter(const at::Tensor& master) {
  Parameter parameter;
  parameter.master = master.detach();
  return parameter;
}

std::vector<ParameterSpec> MakeAddNormSpecs(int64_t hidden_size) {
  return {{"weight", {hidden_size}}, {"bias", {hidden_size}}, {"sublayer_bias", {hidden_size}}};
}

// Runs add-norm with a sublayer bias, dropout and LayerNorm, which needs all three column sums.
AddNormResult RunFullAddNorm(KernelRun& run, int64_t row_count, int64_t hidden_size) {
  const at::Tensor residual = run.MakeInput(row_count, hidden_size, run.master_type()) + 2;
  return ApplyAddNorm(residual,
                      {run.MakeInput(row_count, hidden_size, run.type()), &run["sublayer_bias"],
                       run.MakeDropout(0.25, row_count)},
                      {&run["weight"], &run["bias"]}, run.type());
}

// On CUDA, a warp holds 256 columns, a tile at most 4,096, and a multiple of 8 is vectorized. 11
// rows leave the last block partial.
TEST_P(KernelTest, AddNormSupportsEveryRowLayout) {
  if (!ShouldTestLargeSizes(GetParam())) GTEST_SKIP() << "covered by another backend";
  constexpr int64_t kRowCount = 11;
  for (const int64_t hidden_size : {136, 257, 768, 776, 2048, 4095, 4096, 4104, 8197}) {
    SCOPED_TRACE(std::format("hidden_size {}", hidden_size));
    ExpectMatchesReference(MakeAddNormSpecs(hidden_size), [&](KernelRun& run) {
      const auto run_add_norm = [&](const NormOptions& norm, at::ScalarType normed_type) {
        const at::Tensor residual = run.MakeInput(kRowCount, hidden_size, run.master_type());
        return ApplyAddNorm(residual,
                            {run.MakeInput(kRowCount, hidden_size, run.type()), nullptr, {}}, norm,
                            normed_type);
      };
      const Parameter frozen_weight = MakeFrozenParameter(run["weight"].master);
      const AddNormResult full = RunFullAddNorm(run, kRowCount, hidden_size);
      return Tensors{
          full.residual, full.normed,
          // No column sum.
          run_add_norm({&frozen_weight, nullptr, true}, run.type()).normed,
          // A weight offset, and no residual.
          ApplyAddNorm({}, {run.MakeInput(kRowCount, hidden_size, run.type())},
                       {&run["weight"], nullptr, true, 1e-5, /*weight_offset=*/1}, run.type())
              .normed,
          // The sublayer's type differs from the norm's.
          run_add_norm({&run["weight"]}, run.master_type()).normed,
          // No gradient through the norm.
          RunFullAddNorm(run, kRowCount, hidden_size).residual,
          run_add_norm({}, run.type()).residual};
    });
  }
}

// An H100 runs 132 blocks of the backward kernel at once, so these sizes give its grid-stride loop
// several iterations, of which the last is partial.
TEST_P(KernelTest, AddNormAccumulatesOverManyRows) {
  if (!ShouldTestLargeSizes(GetParam())) GTEST_SKIP() << "covered by another backend";
  for (const auto& [row_count, hidden_size] : {std::pair{4301, 24}, {1403, 520}, {139, 4104}}) {
    SCOPED_TRACE(std::format("{} rows, hidden_size {}", row_count, hidden_size));
    ExpectMatchesReference(MakeAddNormSpecs(hidden_size), [&](KernelRun& run) {
      const AddNormResult result = RunFullAddNorm(run, row_count, hidden_size);
      return Tensors{result.residual, result.normed};
    });
  }
}

TEST_P(KernelTest, AddNormGradientsAreBitwiseReproducible) {
  if (!ShouldTestLargeSizes(GetParam())) GTEST_SKIP() << "covered by another backend";
  const auto compute_grads = [&] {
    KernelRun run = MakeTestedRun(MakeAddNormSpecs(264));
    run.RunBackward({RunFullAddNorm(run, 1100, 264).normed});
    return at::cat({run.store().flat_trainable().grad, run.inputs()[0].grad().flatten()});
  };
  EXPECT_TRUE(compute_grads().equal(compute_grads()));
}

// On CUDA, the sort changes above 8,192 rows. With 50 tokens, equal indices span several tiles.
TEST_P(KernelTest, EmbeddingGradientSupportsBothSorts) {
  if (!ShouldTestLargeSizes(GetParam())) GTEST_SKIP() << "covered by another backend";
  for (const int64_t row_count : {8192, 8193}) {
    SCOPED_TRACE(std::format("{} rows", row_count));
    ExpectMatchesReference({{"tokens", {50, 8}}, {"positions", {3000, 8}}}, [&](KernelRun& run) {
      const at::Tensor tokens = run.MakeIndices(row_count, 50);
      const at::Tensor row = at::arange(row_count, tokens.options());
      const at::Tensor positions = run.MakeIndices(row_count, 3000);
      const at::Tensor extra_embeddings = run.MakeInput(row_count, 8, run.master_type());
      return Tensors{ComputeEmbeddings(at::where(row % 3 == 0, -1 - row, tokens), positions,
                                       extra_embeddings, run["tokens"], &run["positions"],
                                       run.MakeDropout(0.25, row_count))};
    });
  }
}

QkNormOptions MakeQkNorm(int64_t query_head_count, const Parameter& query_weight,
                         const Parameter& key_weight) {
  return {query_head_count,
          {.weight = &query_weight, .is_rms_norm = true, .epsilon = 0.25, .weight_offset = 1},
          {.weight = &key_weight, .is_rms_norm = true, .epsilon = 0.125}};
}

// Returns x after the QK-norm of MakeQkNorm(), computed with at::rms_norm.
at::Tensor NormalizeHeads(const at::Tensor& x, int64_t query_head_count, int64_t key_head_count,
                          const Parameter& query_weight, const Parameter& key_weight) {
  const int64_t head_dim = query_weight.master.size(0);
  const at::Tensor heads = x.unflatten(1, {x.size(1) / head_dim, head_dim});
  const at::Tensor queries = heads.narrow(1, 0, query_head_count);
  const at::Tensor keys = heads.narrow(1, query_head_count, key_head_count);
  return at::cat({at::rms_norm(queries, {head_dim}, 1 + query_weight.master, 0.25),
                  at::rms_norm(keys, {head_dim}, key_weight.master, 0.125),
                  heads.slice(1, query_head_count + key_head_count)},
                 1)
      .flatten(1);
}

// On CUDA, a warp holds 256 columns if head_dim and pair_count are multiples of 8, and 32
// otherwise.
TEST_P(KernelTest, QkNormMatchesLibTorch) {
  struct Size {
    int64_t row_count, head_dim, pair_count;
  };
  for (const Size size :
       {Size{0, 16, 8}, {3, 7, 3}, {5, 64, 16}, {5, 42, 21}, {70, 128, 64}, {3, 272, 136}}) {
    SCOPED_TRACE(std::format("{} rows, head_dim {}", size.row_count, size.head_dim));
    ExpectMatchesReference(
        {{"query", {size.head_dim}}, {"key", {size.head_dim}}}, [&](KernelRun& run) {
          const at::Tensor cos_sin_table =
              run.MakeNormal({11, 2, size.pair_count}, run.master_type());
          const at::Tensor positions = run.MakeIndices(size.row_count, 11);
          const auto rotate = [&](int64_t query_head_count, int64_t key_head_count,
                                  const Parameter& query_weight, const Parameter& key_weight,
                                  bool needs_input_grad = true) {
            const int64_t head_count = query_head_count + key_head_count;
            at::Tensor x = run.MakeInput(size.row_count,
                                         (head_count + key_head_count) * size.head_dim, run.type());
            if (!needs_input_grad) x = x.detach();
            if (run.is_reference()) {
              return ApplyRotaryEmbedding(
                  NormalizeHeads(x, query_head_count, key_head_count, query_weight, key_weight),
                  positions, cos_sin_table, head_count, size.head_dim);
            }
            return ApplyRotaryEmbedding(x, positions, cos_sin_table, head_count, size.head_dim,
                                        MakeQkNorm(query_head_count, query_weight, key_weight));
          };
          const Parameter& query = run["query"];
          const Parameter& key = run["key"];
          const Parameter frozen = MakeFrozenParameter(key.master);
          return Tensors{rotate(3, 2, query, key), rotate(2, 0, query, key),
                         rotate(0, 2, query, key), rotate(1, 1, frozen, frozen),
                         rotate(1, 1, frozen, key, /*needs_input_grad=*/false)};
        });
  }
}

TEST_P(KernelTest, QkNormGradientsAreBitwiseReproducible) {
  if (!ShouldTestLargeSizes(GetParam())) GTEST_SKIP() << "covered by another backend";
  const auto compute_grads = [&] {
    KernelRun run = MakeTestedRun({{"query", {32}}, {"key", {32}}});
    const at::Tensor x = run.MakeInput(2100, 4 * 32, run.type());
    const at::Tensor positions = run.MakeIndices(2100, 11);
    run.RunBackward(
        {ApplyRotaryEmbedding(x, positions, run.MakeNormal({11, 2, 16}, run.master_type()), 3, 32,
                              MakeQkNorm(2, run["query"], run["key"]))});
    return run.store().flat_trainable().grad.clone();
  };
  EXPECT_TRUE(compute_grads().equal(compute_grads()));
}

TEST(QkNorm, RejectsUnsupportedOptions) {
  const Parameter weight = MakeFrozenParameter(at::ones({4}));
  const auto rotate = [](const QkNormOptions& qk_norm) {
    ApplyRotaryEmbedding(at::ones({1, 8}), at::zeros({1}, at::kLong), at::ones({1, 2, 2}), 2, 4,
                         qk_norm);
  };
  const NormOptions rms_norm = {.weight = &weight, .is_rms_norm = true};
  EXPECT_NO_THROW(rotate({2, rms_norm, {}}));
  EXPECT_THROW(rotate({1, rms_norm, {}}), std::logic_error);
  EXPECT_THROW(rotate({3, rms_norm, rms_norm}), std::logic_error);
  EXPECT_THROW(rotate({1, rms_norm, {&weight}}), std::logic_error);
  EXPECT_THROW(rotate(MakeQkNorm(1, weight, MakeFrozenParameter(at::ones({8})))), std::logic_error);
}

constexpr int64_t kGroupCount = 3;
constexpr int64_t kRowsPerGroup = 5;
constexpr int64_t kStackedRowCount = kGroupCount * kRowsPerGroup;
constexpr int64_t kColumnCount = 48;
constexpr int64_t kNotStacked = -1;

// Returns random vectors [kGroupCount, kColumnCount], or one vector if group_stride is kNotStacked.
Parameter MakeVectors(KernelRun& run, int64_t group_stride, int64_t column_stride = 1) {
  const at::Tensor buffer = run.MakeNormal({1024}, run.master_type());
  if (group_stride == kNotStacked) return MakeFrozenParameter(buffer.slice(0, 0, kColumnCount));
  return MakeFrozenParameter(
      buffer.as_strided({kGroupCount, kColumnCount}, {group_stride, column_stride}));
}

Parameter SelectGroupVector(const Parameter& vectors, int64_t group) {
  return MakeFrozenParameter(vectors.master.dim() == 2 ? vectors.master[group] : vectors.master);
}

at::Tensor SelectGroupRows(const at::Tensor& x, int64_t group) {
  return x.narrow(0, group * kRowsPerGroup, kRowsPerGroup);
}

TEST_P(KernelTest, StackedAddNormMatchesSeparateCalls) {
  struct Strides {
    int64_t sublayer_bias, weight, bias, column = 1;
  };
  KernelRun run = MakeTestedRun({});
  const double tolerance = GetTolerance(run.type());
  // On CUDA, a stride that is not a multiple of 8 selects the scalar kernel.
  for (const Strides strides :
       {Strides{64, 128, 48}, Strides{49, kNotStacked, 0}, Strides{kNotStacked, 51, kNotStacked},
        Strides{64, 64, 50}, Strides{1, 2, 128, 3}}) {
    SCOPED_TRACE(
        std::format("strides {}, {}, {}", strides.sublayer_bias, strides.weight, strides.bias));
    const Parameter sublayer_bias = MakeVectors(run, strides.sublayer_bias, strides.column);
    const Parameter weight = MakeVectors(run, strides.weight, strides.column);
    const Parameter bias = MakeVectors(run, strides.bias, strides.column);
    const at::Tensor residual = run.MakeNormal({kStackedRowCount, kColumnCount}, run.master_type());
    const at::Tensor value = run.MakeNormal({kStackedRowCount, kColumnCount}, run.type());
    const DropoutOptions dropout = run.MakeDropout(0.25, kStackedRowCount);
    const AddNormResult actual =
        ApplyAddNorm(residual, {value, &sublayer_bias, dropout}, {&weight, &bias}, run.type());
    for (int64_t group = 0; group < kGroupCount; ++group) {
      const Parameter group_sublayer_bias = SelectGroupVector(sublayer_bias, group);
      const Parameter group_weight = SelectGroupVector(weight, group);
      const Parameter group_bias = SelectGroupVector(bias, group);
      DropoutOptions group_dropout = dropout;
      group_dropout.row_seeds = SelectGroupRows(dropout.row_seeds, group);
      const AddNormResult expected =
          ApplyAddNorm(SelectGroupRows(residual, group),
                       {SelectGroupRows(value, group), &group_sublayer_bias, group_dropout},
                       {&group_weight, &group_bias}, run.type());
      EXPECT_TRUE(IsClose(SelectGroupRows(actual.residual, group), expected.residual, tolerance));
      EXPECT_TRUE(IsClose(SelectGroupRows(actual.normed, group), expected.normed, tolerance));
    }
  }
}

TEST_P(KernelTest, StackedActivationMatchesSeparateCalls) {
  KernelRun run = MakeTestedRun({});
  for (const Activation activation :
       {Activation::kGeluTanh, Activation::kSwiGlu, Activation::kGeGluTanh}) {
    for (const auto& [group_stride, column_stride] : {std::pair{64, 1}, {49, 1}, {0, 1}, {1, 3}}) {
      SCOPED_TRACE(std::format("strides {}, {}", group_stride, column_stride));
      const Parameter bias = MakeVectors(run, group_stride, column_stride);
      const at::Tensor x = run.MakeNormal({kStackedRowCount, kColumnCount}, run.type());
      const at::Tensor actual = ApplyActivation(x, &bias, activation);
      for (int64_t group = 0; group < kGroupCount; ++group) {
        const Parameter group_bias = SelectGroupVector(bias, group);
        EXPECT_TRUE(IsClose(SelectGroupRows(actual, group),
                            ApplyActivation(SelectGroupRows(x, group), &group_bias, activation),
                            GetTolerance(run.type())));
      }
    }
  }
}

TEST_P(KernelTest, StackedQkNormMatchesSeparateCalls) {
  KernelRun run = MakeTestedRun({});
  const at::Tensor cos_sin_table = run.MakeNormal({11, 2, kColumnCount / 2}, run.master_type());
  const at::Tensor positions = run.MakeIndices(kStackedRowCount, 11);
  const at::Tensor x = run.MakeInput(kStackedRowCount, 4 * kColumnCount, run.type());
  for (const auto& [query_stride, key_stride] :
       {std::pair<int64_t, int64_t>{64, 128}, {kNotStacked, 49}}) {
    const Parameter query_weight = MakeVectors(run, query_stride);
    const Parameter key_weight = MakeVectors(run, key_stride);
    const auto rotate_stacked = [&] {
      return ApplyRotaryEmbedding(x, positions, cos_sin_table, 3, kColumnCount,
                                  MakeQkNorm(2, query_weight, key_weight));
    };
    EXPECT_THROW(rotate_stacked(), std::logic_error);
    const at::NoGradGuard no_grad;
    const at::Tensor actual = rotate_stacked();
    for (int64_t group = 0; group < kGroupCount; ++group) {
      const at::Tensor expected =
          ApplyRotaryEmbedding(SelectGroupRows(x, group), SelectGroupRows(positions, group),
                               cos_sin_table, 3, kColumnCount,
                               MakeQkNorm(2, SelectGroupVector(query_weight, group),
                                          SelectGroupVector(key_weight, group)));
      EXPECT_TRUE(IsClose(SelectGroupRows(actual, group), expected, GetTolerance(run.type())));
    }
  }
}

TEST_P(KernelTest, StackedParametersRejectGradientsAndUnequalGroups) {
  KernelRun run = MakeTestedRun({});
  const Parameter vectors = MakeVectors(run, 64);
  const at::Tensor x = run.MakeInput(kStackedRowCount, kColumnCount, run.master_type());
  EXPECT_THROW(ApplyAddNorm(x, {}, {&vectors}, run.type()), std::logic_error);
  EXPECT_THROW(ApplyActivation(x, &vectors, Activation::kGelu), std::logic_error);

  const at::NoGradGuard no_grad;
  EXPECT_NO_THROW(ApplyAddNorm(x, {}, {&vectors}, run.type()));
  EXPECT_EQ(ApplyAddNorm(x.slice(0, 0, 0), {}, {&vectors}, run.type()).normed.size(0), 0);
  EXPECT_THROW(ApplyAddNorm(x.slice(0, 1), {}, {&vectors}, run.type()), std::logic_error);
  EXPECT_THROW(ApplyActivation(x.slice(0, 1), &vectors, Activation::kGelu), std::logic_error);
  const Parameter one_group = MakeFrozenParameter(vectors.master.slice(0, 0, 1));
  EXPECT_THROW(ApplyAddNorm(x, {}, {&vectors, &one_group}, run.type()), std::logic_error);
}

}  // namespace
}  // namespace baton::test
