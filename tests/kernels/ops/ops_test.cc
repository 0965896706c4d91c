// Compares each differentiable op with its fp64 reference, forward and backward.
#include <ATen/core/grad_mode.h>

#include <format>
#include <stdexcept>

#include "kernels/ops/activation.h"
#include "kernels/ops/add_norm.h"
#include "kernels/ops/cross_entropy.h"
#include "kernels/ops/embedding.h"
#include "kernels/ops/gemm.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/mlp.h"
#include "kernels/ops/rotary.h"
#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

using Tensors = std::vector<at::Tensor>;

struct MatrixSize {
  int64_t row_count, column_count;
};

// Covers no rows, a partial vector, whole vectors, and enough for two threads with a partial
// vector.
void ForEachSize(const std::function<void(int64_t row_count, int64_t column_count)>& body) {
  for (const MatrixSize size :
       {MatrixSize{0, 8}, MatrixSize{1, 7}, MatrixSize{32, 64}, MatrixSize{261, 131}}) {
    SCOPED_TRACE(std::format("{} rows, {} columns", size.row_count, size.column_count));
    body(size.row_count, size.column_count);
  }
}

// Calls ApplyLinear(), or at::linear in the reference run.
at::Tensor RunLinear(const KernelRun& run, const at::Tensor& x, const Parameter& weight,
                     const Parameter* bias = nullptr) {
  if (!run.is_reference()) return ApplyLinear(x, weight, bias, nullptr);
  return at::linear(x, weight.master, bias != nullptr ? bias->master : at::Tensor());
}

// Runs an MLP whose first matrix is the identity, so that its first GEMM rounds nothing.
at::Tensor RunActivationAndLinear(const at::Tensor& x, const Parameter* bias, Activation activation,
                                  const Parameter& weight) {
  const at::Tensor identity = at::eye(x.size(1), x.options());
  const Parameter in_weight = {.master = identity, .compute = identity};
  return ApplyMlp(x, {in_weight, bias, activation, weight}, nullptr, MlpFusion());
}

TEST_P(KernelTest, LinearMatchesReference) {
  ForEachSize([&](int64_t row_count, int64_t column_count) {
    ExpectMatchesReference(
        {{"weight", {45, column_count}}, {"bias", {45}}, {"gate", {1, column_count}}},
        [&](KernelRun& run) {
          const Parameter bias = run["bias"].SliceRows(5, 33);
          const auto make_input = [&] {
            return run.MakeInput(row_count, column_count, run.type());
          };
          return Tensors{RunLinear(run, make_input(), run["weight"], &run["bias"]),
                         RunLinear(run, make_input(), run["weight"].SliceRows(5, 33), &bias),
                         RunLinear(run, make_input(), run["gate"]),
                         RunLinear(run, run.MakeInput(column_count, row_count, run.type()).t(),
                                   run["weight"])};
        });
  });
}

// Operands whose row stride is a power of two are copied in chunks (cpu/sgemm.cc). These sizes
// leave a partial last chunk.
TEST_P(KernelTest, LinearHandlesPowerOfTwoRowStrides) {
  ExpectMatchesReference({{"up", {200, 128}}, {"down", {256, 70}}}, [](KernelRun& run) {
    return Tensors{RunLinear(run, run.MakeInput(301, 128, run.type()), run["up"]),
                   RunLinear(run, run.MakeInput(129, 70, run.type()), run["down"])};
  });
}

TEST_P(KernelTest, DeferredWeightGradientsMatchImmediateOnes) {
  const std::vector<ParameterSpec> specs = {{"up", {12, 9}}, {"down", {9, 12}}};
  const auto run_backward = [](KernelRun& run, const WeightGradSink* weight_grad_sink) {
    const at::Tensor hidden =
        ApplyMlp(run.MakeInput(40, 9, run.type()),
                 {run["up"], nullptr, Activation::kGeluTanh, run["down"]}, weight_grad_sink);
    run.RunBackward({ApplyLinear(hidden, run["up"], nullptr, weight_grad_sink)});
  };
  KernelRun immediate = MakeTestedRun(specs);
  run_backward(immediate, nullptr);
  KernelRun deferred = MakeTestedRun(specs);
  const at::Tensor& grad = deferred.store().flat_trainable().grad;
  const at::Tensor initial_grad = grad.clone();
  std::vector<DeferredWeightGrad> pending;
  const WeightGradSink sink = [&](const DeferredWeightGrad& weight_grad) {
    pending.push_back(weight_grad);
  };
  run_backward(deferred, &sink);
  EXPECT_TRUE(deferred.inputs()[0].grad().equal(immediate.inputs()[0].grad()));
  EXPECT_TRUE(grad.equal(initial_grad));
  ASSERT_EQ(pending.size(), 3);
  for (const auto& weight_grad : pending) RunWeightGrad(weight_grad);
  EXPECT_TRUE(grad.equal(immediate.store().flat_trainable().grad));
}

TEST_P(KernelTest, BatchedGemmSupportsAnyStrides) {
  ExpectMatchesReference({}, [](KernelRun& run) {
    const auto run_gemm = [&](const at::Tensor& a, const at::Tensor& b) {
      return run.is_reference() ? at::bmm(a, b) : ComputeBatchedGemm(a, b);
    };
    const at::Tensor a = run.MakeNormal({3, 37, 20}, run.type());
    const at::Tensor b = run.MakeNormal({3, 20, 37}, run.type());
    return Tensors{run_gemm(a, b),
                   run_gemm(a, a.mT()),
                   run_gemm(a.mT(), b.mT()),
                   run_gemm(a.slice(2, 0, 20, 2), b.slice(1, 0, 10)),
                   run_gemm(a.slice(1, 0, 1), b.slice(2, 3, 4)),
                   run_gemm(a.slice(2, 2, 3), b.slice(1, 4, 5)),
                   run_gemm(a.mT().slice(1, 0, 1), b.mT().slice(2, 3, 4)),
                   run_gemm(a.transpose(0, 1), b.slice(0, 0, 1).expand({37, 20, 37})),
                   run_gemm(a.slice(2, 0, 0), b.slice(1, 0, 0))};
  });
}

TEST_P(KernelTest, BatchedGemmIsDifferentiable) {
  ExpectMatchesReference({}, [](KernelRun& run) {
    const at::Tensor a = run.MakeInput(3 * 7, 20, run.type()).unflatten(0, {3, 7});
    const at::Tensor b = run.MakeInput(3 * 9, 20, run.type()).unflatten(0, {3, 9}).mT();
    return Tensors{run.is_reference() ? at::bmm(a, b) : ComputeBatchedGemm(a, b)};
  });
}

TEST_P(KernelTest, ActivationMatchesReference) {
  ForEachSize([&](int64_t row_count, int64_t column_count) {
    for (const Activation activation :
         {Activation::kGeluTanh, Activation::kGelu, Activation::kSwiGlu, Activation::kGeGluTanh}) {
      const int64_t input_column_count = IsGated(activation) ? 2 * column_count : column_count;
      ExpectMatchesReference(
          {{"bias", {input_column_count}}, {"weight", {19, column_count}}}, [&](KernelRun& run) {
            const auto make_input = [&](double scale) {
              return run.MakeInput(row_count, input_column_count, run.type(), scale);
            };
            return Tensors{
                ApplyActivation(make_input(2), &run["bias"], activation),
                ApplyActivation(make_input(100), nullptr, activation),
                RunActivationAndLinear(make_input(2), &run["bias"], activation, run["weight"]),
                RunActivationAndLinear(make_input(2), nullptr, activation, run["weight"])};
          });
    }
  });
}

TEST_P(KernelTest, GeGluMatchesLibTorch) {
  ExpectMatchesReference({}, [](KernelRun& run) {
    const at::Tensor x = run.MakeInput(5, 42, run.type());
    return Tensors{run.is_reference() ? at::gelu(x.slice(1, 0, 21), "tanh") * x.slice(1, 21)
                                      : ApplyActivation(x, nullptr, Activation::kGeGluTanh)};
  });
}

TEST_P(KernelTest, AddNormMatchesReference) {
  ForEachSize([&](int64_t row_count, int64_t column_count) {
    ExpectMatchesReference(
        {{"gain", {column_count}}, {"bias", {column_count}}, {"branch_bias", {column_count}}},
        [&](KernelRun& run) {
          const NormOptions layer_norm = {&run["gain"], &run["bias"]};
          const NormOptions rms_norm = {&run["gain"], nullptr, true, 0.25};
          const auto make_sublayer_output = [&](const Parameter* bias, double dropout_probability) {
            return SublayerOutput{run.MakeInput(row_count, column_count, run.type()), bias,
                                  run.MakeDropout(dropout_probability, row_count)};
          };
          const auto run_add_norm = [&](const SublayerOutput& sublayer_output,
                                        const NormOptions& norm, at::ScalarType type) {
            return ApplyAddNorm(run.MakeInput(row_count, column_count, run.master_type()) + 2,
                                sublayer_output, norm, type);
          };
          Tensors outputs;
          for (const AddNormResult& result :
               {run_add_norm(make_sublayer_output(&run["branch_bias"], 0.3), layer_norm,
                             run.type()),
                run_add_norm(make_sublayer_output(nullptr, 0), rms_norm, run.master_type()),
                run_add_norm({}, rms_norm, run.type()),
                run_add_norm(make_sublayer_output(&run["branch_bias"], 0.1), {}, run.type()),
                run_add_norm({}, {}, run.type())}) {
            outputs.insert(outputs.end(), {result.residual, result.normed});
          }
          // Backpropagate through only one of the two outputs.
          outputs.push_back(
              run_add_norm(make_sublayer_output(nullptr, 0.5), layer_norm, run.type()).normed);
          outputs.push_back(
              run_add_norm(make_sublayer_output(nullptr, 0), layer_norm, run.type()).residual);
          return outputs;
        });
  });
}

TEST_P(KernelTest, NormsMatchLibTorch) {
  ExpectMatchesReference({{"gain", {21}}, {"bias", {21}}}, [](KernelRun& run) {
    const at::Tensor x = run.MakeInput(5, 21, run.master_type());
    const Parameter& weight = run["gain"];
    if (run.is_reference()) {
      return Tensors{at::layer_norm(x, {21}, weight.master, run["bias"].master, 0.125),
                     at::rms_norm(x, {21}, weight.master, 0.125)};
    }
    return Tensors{ApplyAddNorm(x, {}, {&weight, &run["bias"], false, 0.125}, run.type()).normed,
                   ApplyAddNorm(x, {}, {&weight, nullptr, true, 0.125}, run.type()).normed};
  });
}

TEST_P(KernelTest, NormWithWeightOffsetAndWithoutResidualMatchesLibTorch) {
  ForEachSize([&](int64_t row_count, int64_t column_count) {
    ExpectMatchesReference(
        {{"gain", {column_count}}, {"bias", {column_count}}}, [&](KernelRun& run) {
          const NormOptions norm = {
              .weight = &run["gain"], .is_rms_norm = true, .epsilon = 0.125, .weight_offset = 1};
          const at::Tensor residual = run.MakeInput(row_count, column_count, run.master_type());
          const at::Tensor value = run.MakeInput(row_count, column_count, run.type());
          const at::Tensor unbiased = run.MakeInput(row_count, column_count, run.type());
          if (run.is_reference()) {
            const auto normalize = [&](const at::Tensor& x) {
              return at::rms_norm(x, {column_count}, 1 + run["gain"].master, 0.125);
            };
            return Tensors{normalize(residual), normalize(value),
                           normalize(unbiased + run["bias"].master), at::Tensor()};
          }
          const AddNormResult biased = ApplyAddNorm({}, {unbiased, &run["bias"]}, norm, run.type());
          return Tensors{ApplyAddNorm(residual, {}, norm, run.type()).normed,
                         ApplyAddNorm({}, {value}, norm, run.type()).normed, biased.normed,
                         biased.residual};
        });
  });
  EXPECT_THROW(ApplyAddNorm({}, {at::zeros({2, 3})}, {}, at::kFloat), std::logic_error);
}

TEST_P(KernelTest, EmbeddingScalesOnlyTokenRows) {
  ExpectMatchesReference({{"tokens", {4, 24}}, {"positions", {9, 24}}}, [](KernelRun& run) {
    constexpr int64_t kTokenCount = 50;
    const at::Tensor tokens = run.MakeIndices(kTokenCount, 4);
    const at::Tensor source_indices = at::cat({tokens, -1 - at::arange(3, tokens.options())});
    const at::Tensor positions = run.MakeIndices(kTokenCount + 3, 9);
    const at::Tensor extra_embeddings = run.MakeInput(3, 24, run.master_type());
    if (run.is_reference()) {
      return Tensors{
          at::cat({2.5 * at::embedding(run["tokens"].master, tokens), extra_embeddings}) +
          at::embedding(run["positions"].master, positions)};
    }
    return Tensors{ComputeEmbeddings(source_indices, positions, extra_embeddings, run["tokens"],
                                     &run["positions"], {}, /*token_scale=*/2.5)};
  });
}

TEST_P(KernelTest, EmbeddingSupportsFrozenTablesOfComputeType) {
  ForEachSize([&](int64_t row_count, int64_t column_count) {
    ExpectMatchesReference({{"positions", {9, column_count}}}, [&](KernelRun& run) {
      const Parameter token_table = {.master = run.MakeNormal({70, column_count}, run.type())};
      const Parameter frozen_positions = {.master = run.MakeNormal({9, column_count}, run.type())};
      const at::Tensor tokens = run.MakeIndices(row_count, 70);
      const at::Tensor row = at::arange(row_count, tokens.options());
      const at::Tensor positions = run.MakeIndices(row_count, 9);
      Tensors outputs;
      for (const Parameter* position_table : {&run["positions"], &frozen_positions}) {
        const at::Tensor extra_embeddings =
            run.MakeInput(row_count + 1, column_count, run.master_type());
        outputs.push_back(ComputeEmbeddings(
            at::where(row % 3 == 0, row - row_count, tokens), positions, extra_embeddings,
            token_table, position_table, run.MakeDropout(0.2, row_count), /*token_scale=*/2.5));
        EXPECT_EQ(outputs.back().scalar_type(), run.master_type());
      }
      return outputs;
    });
  });
}

TEST_P(KernelTest, EmbeddingMatchesReference) {
  ForEachSize([&](int64_t row_count, int64_t column_count) {
    ExpectMatchesReference(
        {{"tokens", {70, column_count}}, {"positions", {9, column_count}}}, [&](KernelRun& run) {
          const at::Tensor tokens = run.MakeIndices(row_count, 70);
          const at::Tensor row = at::arange(row_count, tokens.options());
          const at::Tensor source_indices = at::where(row % 3 == 0, row - row_count, tokens);
          const at::Tensor positions =
              run.MakeIndices(2 * row_count, 9).slice(0, 0, 2 * row_count, 2);
          const at::Tensor first_extra =
              run.MakeInput(row_count + 1, column_count, run.master_type());
          const at::Tensor second_extra =
              run.MakeInput(row_count + 1, column_count, run.master_type());
          return Tensors{
              ComputeEmbeddings(source_indices, positions, first_extra, run["tokens"],
                                &run["positions"], run.MakeDropout(0.2, row_count)),
              ComputeEmbeddings(source_indices, positions, second_extra, run["tokens"], nullptr,
                                {}),
              ComputeEmbeddings(tokens, positions, {}, run["tokens"], &run["positions"], {})};
        });
  });
}

TEST_P(KernelTest, RotaryEmbeddingMatchesReference) {
  ForEachSize([&](int64_t row_count, int64_t column_count) {
    ExpectMatchesReference({}, [&](KernelRun& run) {
      Tensors outputs;
      for (const int64_t pair_count : {column_count / 2, column_count / 4}) {
        const at::Tensor cos_sin_table = run.MakeNormal({11, 2, pair_count}, run.master_type());
        const at::Tensor x = run.MakeInput(row_count, 3 * column_count + 5, run.type());
        outputs.push_back(ApplyRotaryEmbedding(x, run.MakeIndices(row_count, 11), cos_sin_table, 3,
                                               column_count));
      }
      return outputs;
    });
  });
}

TEST_P(KernelTest, CrossEntropyAndLogitsMatchReference) {
  ForEachSize([&](int64_t row_count, int64_t vocab_size) {
    ExpectMatchesReference({{"head", {vocab_size, 24}}}, [&](KernelRun& run) {
      const at::Tensor x = run.MakeInput(row_count, 24, run.type(), 0.25);
      const at::Tensor strided = run.MakeInput(row_count, 24, run.type(), 0.25);
      const at::Tensor labels = run.MakeIndices(row_count, vocab_size);
      return Tensors{ComputeCrossEntropySum(x, run["head"], labels),
                     ComputeCrossEntropySum(strided, run["head"], labels),
                     ComputeLogits(x, run["head"])};
    });
  });
}

TEST_P(KernelTest, CrossEntropyOfLargeLogitsIsFinite) {
  ExpectMatchesReference({{"head", {50, 8}}}, [](KernelRun& run) {
    const at::NoGradGuard no_grad;
    const at::Tensor x = run.MakeNormal({9, 8}, run.type(), 1000);
    return Tensors{ComputeCrossEntropySum(x, run["head"], run.MakeIndices(9, 50))};
  });
}

TEST_P(KernelTest, ChunkedCrossEntropyMatchesReference) {
  if (GetParam().simd_target != 0 || GetParam().type == at::kDouble) {
    GTEST_SKIP() << "chunking is independent of the instruction set, and fp64 is not chunked";
  }
  constexpr int64_t kVocabSize = 131'101;
  const int64_t row_count = GetParam().device == at::kCPU ? 67 : 1987;
  ExpectMatchesReference({{"head", {kVocabSize, 2}}}, [&](KernelRun& run) {
    const at::Tensor x = run.MakeInput(row_count, 2, run.type(), 0.25);
    return Tensors{ComputeCrossEntropySum(x, run["head"], run.MakeIndices(row_count, kVocabSize))};
  });
}

TEST_P(KernelTest, CrossEntropyWithKnownLossGradientHasTheSameGradients) {
  const auto compute_gradients = [&](bool is_known) {
    KernelRun run = MakeTestedRun({{"head", {50, 8}}});
    const at::Tensor x = run.MakeInput(9, 8, run.type());
    x.retain_grad();
    const at::Tensor loss_grad = at::full({}, 0.25, run["head"].grad.options());
    const at::Tensor loss = ComputeCrossEntropySum(x, run["head"], run.MakeIndices(9, 50),
                                                   is_known ? loss_grad : at::Tensor());
    loss.backward(loss_grad);
    return at::cat({x.grad().to(loss_grad.scalar_type()), run["head"].grad});
  };
  EXPECT_TRUE(compute_gradients(true).equal(compute_gradients(false)));
}

TEST_P(KernelTest, ParametersGetGradientsWhenInputsRequireNone) {
  const std::vector<ParameterSpec> specs = {{"weight", {10, 10}}, {"a", {10}}, {"b", {10}},
                                            {"c", {10}},          {"d", {10}}, {"head", {7, 10}}};
  ExpectMatchesReference(specs, [](KernelRun& run) {
    const at::Tensor x = run.MakeNormal({6, 10}, run.type(), 0.5);
    const at::Tensor residual = run.MakeNormal({6, 10}, run.master_type());
    return Tensors{RunLinear(run, x, run["weight"]),
                   ApplyActivation(x, &run["a"], Activation::kGeluTanh),
                   RunActivationAndLinear(x, &run["b"], Activation::kGeluTanh, run["weight"]),
                   ApplyAddNorm(residual, {}, {&run["c"]}, run.type()).normed,
                   ApplyAddNorm(residual, {x, &run["d"]}, {}, run.type()).residual,
                   ComputeCrossEntropySum(x, run["head"], run.MakeIndices(6, 7))};
  });
}

// The optimizer skips a step if the gradient norm is not finite, so kernels must propagate NaN.
TEST_P(KernelTest, NanPropagates) {
  KernelRun run = MakeTestedRun({{"head", {40, 8}}, {"gain", {8}}});
  const at::Tensor x = run.MakeNormal({3, 8}, run.type());
  x.select(1, 2).fill_(NAN);
  const auto has_nan = [](const at::Tensor& y) { return y.isnan().any().item<bool>(); };
  EXPECT_TRUE(has_nan(ApplyActivation(x, nullptr, Activation::kSwiGlu)));
  EXPECT_TRUE(
      has_nan(ApplyAddNorm(x.to(run.master_type()), {}, {&run["gain"]}, run.type()).normed));
  const at::Tensor loss = ComputeCrossEntropySum(x, run["head"], run.MakeIndices(3, 40));
  EXPECT_TRUE(has_nan(loss));
  run.RunBackward({loss});
  EXPECT_TRUE(run["head"].grad.isnan().all().item<bool>());
}

}  // namespace
}  // namespace baton::test
