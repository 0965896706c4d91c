#include "kernels/ops/attention.h"

#include <ATen/Parallel.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <format>
#include <limits>
#include <optional>
#include <stdexcept>

#include "base/random.h"
#include "base/strings.h"
#include "kernels/ops/fused_attention.h"
#include "kernels/runtime/cuda_graph.h"
#include "kernels/runtime/platform.h"
#include "kernels/runtime/streams.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/ops/attention_problem.h"

namespace baton::test {
namespace {

using Tensors = std::vector<at::Tensor>;

// Without this check, a test of cuDNN would pass on FlashAttention if cuDNN refused the shape.
void ExpectCudnnPlanIfSupported([[maybe_unused]] const KernelRun& run,
                                const AttentionProblem& problem) {
  const auto shape = SelectShape(problem);
  ASSERT_TRUE(shape.has_value());
#ifdef BATON_CUDNN
  const at::Device device = at::empty({1}, run.device()).device();
  const int major = GetComputeCapabilityMajor(device);
  if (run.type() == at::kBFloat16 &&
      (major == 9 || (major == 10 && problem.heads.head_dim <= 128))) {
    EXPECT_NE(FindCudnnPlan(device, *shape), nullptr) << "cuDNN refused the shape";
  }
#endif
}

// Returns the output and the gradients of q, k and v.
Tensors RunAttention(KernelRun run, const AttentionProblem& problem) {
  const PackedSequences sequences = MakeSequences(problem, run.device());
  const DropoutOptions dropout =
      run.MakeDropout(problem.dropout_probability, SumLengths(problem.query_counts));
  const auto make_input = [&](const Lengths& lengths, int64_t column_count) {
    at::Tensor x =
        run.MakeInput(SumLengths(lengths), column_count, run.type(), problem.input_stddev);
    x.retain_grad();
    return x;
  };
  const bool is_packed = problem.query_counts == problem.key_counts;
  const int64_t kv_column_count = 2 * problem.key_column_count();
  const at::Tensor q = make_input(problem.query_counts,
                                  problem.query_column_count() + (is_packed ? kv_column_count : 0));
  const at::Tensor kv = is_packed ? q : make_input(problem.key_counts, kv_column_count);
  const at::Tensor out = is_packed ? ComputeAttention(q, problem.heads, sequences, dropout)
                                   : ComputeAttention(q, kv, problem.heads, sequences, dropout);
  run.RunBackward({out});
  const Tensors kv_grads = kv.grad().slice(1, -kv_column_count).chunk(2, 1);
  return {out, q.grad().slice(1, 0, problem.query_column_count()), kv_grads[0], kv_grads[1]};
}

// Early rows average over few keys, so their values and rounding errors are far larger than those
// of a typical row. So compare the error's norm with the result's norm, and its maximum with the
// result's maximum, instead of using IsClose().
void ExpectMatchesFp64(const KernelBackend& backend, const AttentionProblem& problem) {
  SCOPED_TRACE(std::format(
      "{}/{} heads, head_dim {}, window {}, queries [{}], keys [{}], dropout {}",
      problem.heads.query_head_count, problem.heads.kv_head_count, problem.heads.head_dim,
      problem.heads.window.value_or(0), JoinStrings(problem.query_counts, ", "),
      JoinStrings(problem.key_counts, ", "), FormatValue(problem.dropout_probability)));
  const Tensors expected = RunAttention({{}, backend, /*is_reference=*/true}, problem);
  const Tensors actual = RunAttention({{}, backend, /*is_reference=*/false}, problem);
  const double tolerance = GetTolerance(backend.type);
  for (size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(std::format("result {}", i));
    ASSERT_EQ(actual[i].sizes(), expected[i].sizes());
    ASSERT_EQ(actual[i].scalar_type(), backend.type);
    if (expected[i].numel() == 0) continue;
    const at::Tensor error = actual[i].to(at::kCPU, at::kDouble) - expected[i];
    EXPECT_LE(error.norm().item<double>(), tolerance / 2 * expected[i].norm().item<double>());
    EXPECT_LE(error.abs().max().item<double>(), tolerance * expected[i].abs().max().item<double>());
  }
}

// FlashAttention and cuDNN generate their own dropout masks.
bool HasReferenceDropoutMasks(const KernelBackend& backend) {
  return backend.device == at::kCPU || backend.type != at::kBFloat16;
}

void ExpectReferenceMatchesLibTorch(bool is_causal, const at::Tensor& mask,
                                    const AttentionHeads& heads = {4, 2, 5}) {
  const AttentionProblem problem = {.heads = heads,
                                    .key_counts = {7, 3, 0, 9, 4},
                                    .query_counts = {7, 0, 0, 2, 1},
                                    .is_causal = is_causal};
  KernelRun run({}, {at::kCPU, at::kDouble}, true);
  const at::Tensor q = run.MakeInput(10, 20, at::kDouble);
  const at::Tensor kv = run.MakeInput(23, 20, at::kDouble);
  const auto unflatten_heads = [](const at::Tensor& x) {
    return x.unflatten(1, {-1, 5}).transpose(0, 1);
  };
  const at::Tensor kv_head_indices = at::tensor({0, 0, 1, 1});
  const at::Tensor out = at::scaled_dot_product_attention(
                             unflatten_heads(q), unflatten_heads(kv).index({kv_head_indices}),
                             unflatten_heads(kv).index({kv_head_indices + 2}), mask.to(at::kBool),
                             /*dropout_p=*/0, /*is_causal=*/false, heads.scale)
                             .transpose(0, 1)
                             .flatten(1);
  const at::Tensor actual =
      ComputeAttention(q, kv, problem.heads, MakeSequences(problem, at::kCPU), {});
  EXPECT_TRUE(IsClose(actual, out, GetTolerance(at::kDouble)));
  const Tensors out_grad = {run.MakeNormal(out.sizes(), at::kDouble)};
  const Tensors expected_grads = torch::autograd::grad({out}, {q, kv}, out_grad);
  const Tensors grads = torch::autograd::grad({actual}, {q, kv}, out_grad);
  for (const int i : {0, 1}) {
    EXPECT_TRUE(IsClose(grads[i], expected_grads[i], GetTolerance(at::kDouble)));
  }
}

TEST(ReferenceAttention, MatchesLibTorchWithExplicitMask) {
  ExpectReferenceMatchesLibTorch(
      true, at::block_diag({at::ones({7, 7}).tril(), at::ones({0, 3}), at::ones({2, 9}).tril(7),
                            at::ones({1, 4})}));
  ExpectReferenceMatchesLibTorch(false, at::block_diag({at::ones({7, 7}), at::ones({0, 3}),
                                                        at::ones({2, 9}), at::ones({1, 4})}));
}

TEST(ReferenceAttention, WindowAndScaleMatchLibTorchWithExplicitMask) {
  const AttentionHeads heads = {4, 2, 5, /*window=*/3, /*scale=*/0.7};
  ExpectReferenceMatchesLibTorch(
      true,
      at::block_diag({at::ones({7, 7}).tril().triu(-2), at::ones({0, 3}),
                      at::ones({2, 9}).tril(7).triu(5), at::ones({1, 4}).triu(1)}),
      heads);
  ExpectReferenceMatchesLibTorch(
      false,
      at::block_diag({at::ones({7, 7}), at::ones({0, 3}), at::ones({2, 9}), at::ones({1, 4})}),
      heads);
}

TEST_P(KernelTest, AttentionSupportsAnyHeadDim) {
  for (const int64_t head_dim : {1, 7, 16, 32, 48, 64, 81, 128, 190, 200, 250, 256}) {
    ExpectMatchesFp64(GetParam(), {{2, 2, head_dim}, {17, 1, 80}});
  }
}

TEST_P(KernelTest, AttentionSupportsFewerQueriesThanKeys) {
  ExpectMatchesFp64(GetParam(), {{6, 2, 16}, {150, 9, 0, 200, 33}, {70, 0, 0, 1, 33}});
  ExpectMatchesFp64(GetParam(), {{4, 1, 32}, {65, 3, 20}, {1, 0, 1}});
  ExpectMatchesFp64(GetParam(), {{2, 1, 8}, {5, 3}, {0, 0}});
  ExpectMatchesFp64(GetParam(), {{2, 1, 8}, {0}});
}

// The windows are smaller than, equal to and larger than a panel, a block and a chunk of the CPU.
TEST_P(KernelTest, AttentionSupportsSlidingWindows) {
  for (const int64_t window : {2, 7, 16, 33, 64, 65, 149}) {
    const AttentionHeads heads = {2, 1, 16, window, /*scale=*/0.2};
    ExpectMatchesFp64(GetParam(), {heads, {150, 3, 70}});
    ExpectMatchesFp64(GetParam(), {heads, {9, 200, 0, 140, 33}, {0, 70, 0, 1, 33}});
  }
  ExpectMatchesFp64(GetParam(), {{4, 1, 256, /*window=*/40}, {130, 50}, {90, 1}});
  ExpectMatchesFp64(GetParam(), {{2, 2, 7, /*window=*/40}, {130, 50}, {1, 1}});
  ExpectMatchesFp64(GetParam(),
                    {.heads = {2, 1, 16, /*window=*/5}, .key_counts = {70}, .is_causal = false});
  if (!HasReferenceDropoutMasks(GetParam())) return;
  ExpectMatchesFp64(GetParam(),
                    {{2, 1, 16, /*window=*/20}, {150, 90}, {100, 90}, /*dropout_probability=*/0.3});
}

TEST_P(KernelTest, AttentionWithWindowOfOneReturnsOwnValue) {
  const AttentionHeads heads = {1, 1, 16, /*window=*/1};
  KernelRun run = MakeTestedRun({});
  const at::Tensor q = run.MakeNormal({90, 16}, run.type());
  const at::Tensor kv = run.MakeNormal({200, 32}, run.type());
  PackedSequences sequences = MakeSequences({heads, {200}, {90}}, run.device());
  sequences.is_inference_only = true;
  EXPECT_TRUE(IsClose(ComputeAttention(q, kv, heads, sequences, {}), kv.slice(0, -90).slice(1, 16),
                      GetTolerance(run.type())));
}

TEST_P(KernelTest, AttentionMatchesReferenceForCudnnWindowsAndWideHeads) {
  for (const AttentionHeads& heads :
       {AttentionHeads{4, 2, 64, /*window=*/50, /*scale=*/0.1}, {2, 1, 256, /*window=*/50}}) {
    for (const AttentionProblem& problem :
         {AttentionProblem{.heads = heads, .key_counts = {200}, .is_uniform = true},
          {heads, {0, 200, 1, 33}}}) {
      ExpectCudnnPlanIfSupported(MakeTestedRun({}), problem);
      ExpectMatchesFp64(GetParam(), problem);
    }
  }
}

TEST_P(KernelTest, AttentionSupportsUniformSequences) {
  ExpectMatchesFp64(GetParam(),
                    {.heads = {4, 2, 64}, .key_counts = {76, 76, 76}, .is_uniform = true});
  ExpectMatchesFp64(
      GetParam(), {.heads = {3, 3, 8}, .key_counts = {9}, .is_causal = false, .is_uniform = true});
}

TEST_P(KernelTest, AttentionMatchesReferenceForEachCudnnVariant) {
  for (const AttentionHeads& heads : {AttentionHeads{2, 2, 64}, {4, 2, 32}}) {
    const std::vector<AttentionProblem> problems = {
        // Dense; then ragged, because the batch size is not a power of two.
        {.heads = heads, .key_counts = {140, 140}, .is_uniform = true},
        {.heads = heads, .key_counts = {76, 76, 76}, .is_uniform = true},
        {.heads = heads, .key_counts = {0, 100, 1, 0, 33}},
        // The first, an interior and the last sequence have no queries.
        {.heads = heads, .key_counts = {9, 200, 140, 33, 5}, .query_counts = {0, 16, 0, 33, 0}},
        {.heads = heads,
         .key_counts = {9, 70, 33},
         .query_counts = {2, 0, 33},
         .is_causal = false}};
    for (const AttentionProblem& problem : problems) {
      ExpectCudnnPlanIfSupported(MakeTestedRun({}), problem);
      ExpectMatchesFp64(GetParam(), problem);
    }
  }
}

TEST_P(KernelTest, AttentionMatchesReferenceOnRandomShapes) {
  Rng rng(DeriveSeed(GetParam().simd_target, 7));
  for (int trial = 0; trial < 8; ++trial) {
    const int64_t kv_head_count = rng.NextInt(1, 2);
    AttentionProblem problem = {
        {kv_head_count * rng.NextInt(1, 3), kv_head_count, rng.NextInt(2, 40)}, {}};
    for (int64_t remaining = rng.NextInt(1, 3); remaining > 0; --remaining) {
      const int64_t keys = rng.NextInt(2, 140);
      problem.key_counts.push_back(keys);
      problem.query_counts.push_back(trial % 2 == 0 ? keys : rng.NextInt(0, keys));
    }
    if (trial >= 4 && HasReferenceDropoutMasks(GetParam())) problem.dropout_probability = 0.3;
    ExpectMatchesFp64(GetParam(), problem);
    problem.is_causal = false;
    ExpectMatchesFp64(GetParam(), problem);
  }
}

// The scores reach several hundred, so a naive exponential would overflow fp32.
TEST_P(KernelTest, AttentionWithLargeScoresIsFinite) {
  const AttentionProblem problem = {.heads = {2, 1, 16}, .key_counts = {70, 5}, .input_stddev = 12};
  for (const at::Tensor& result : RunAttention(MakeTestedRun({}), problem)) {
    EXPECT_TRUE(result.isfinite().all().item<bool>());
  }
}

// With an identity matrix as each sequence's values, the output is the matrix of attention
// probabilities. Its backward pass reveals the masks that were used for the gradients.
class DropoutProbe {
 public:
  static constexpr int64_t kKeyCount = 64, kSequenceCount = 2;
  static constexpr double kDropoutProbability = 0.25;

  DropoutProbe(KernelRun& run, int64_t query_count, bool is_uniform)
      : problem{.heads = {1, 1, kKeyCount},
                .key_counts = Lengths(kSequenceCount, kKeyCount),
                .query_counts = Lengths(kSequenceCount, query_count),
                .dropout_probability = kDropoutProbability,
                .is_uniform = is_uniform},
        sequences(MakeSequences(problem, run.device())),
        q(run.MakeNormal({kSequenceCount * query_count, kKeyCount}, run.type(), 0.5)),
        k(run.MakeNormal({kSequenceCount * kKeyCount, kKeyCount}, run.type(), 0.5)),
        v(at::eye(kKeyCount, q.options()).repeat({kSequenceCount, 1}).requires_grad_()) {}

  // Returns [kSequenceCount, query_count, kKeyCount].
  at::Tensor ComputeProbabilities(const DropoutOptions& dropout) const {
    const at::Tensor out =
        q.size(0) == k.size(0)
            ? ComputeAttention(at::cat({q, k, v}, 1), problem.heads, sequences, dropout)
            : ComputeAttention(q, at::cat({k, v}, 1), problem.heads, sequences, dropout);
    return out.unflatten(0, {kSequenceCount, -1});
  }

  // Returns the `probabilities` that the backward pass applied, from the gradient of v.
  at::Tensor ComputeBackwardProbabilities(const at::Tensor& probabilities) const {
    const at::Tensor identity =
        at::eye(probabilities.size(1), kKeyCount, q.options()).expand_as(probabilities);
    return torch::autograd::grad({probabilities}, {v}, {identity})[0]
        .unflatten(0, {kSequenceCount, kKeyCount})
        .transpose(1, 2)
        .slice(1, 0, probabilities.size(1));
  }

  AttentionProblem problem;
  PackedSequences sequences;
  at::Tensor q, k, v;
};

void ExpectSameMaskInBothPasses(KernelRun run, int64_t query_count, bool is_uniform) {
  SCOPED_TRACE(std::format("query_count {}, is_uniform {}", query_count, is_uniform));
  constexpr double kProbability = DropoutProbe::kDropoutProbability;
  const DropoutProbe probe(run, query_count, is_uniform);
  if (query_count == DropoutProbe::kKeyCount) ExpectCudnnPlanIfSupported(run, probe.problem);
  // cuDNN and the CPU derive their masks from `dropout`, and FlashAttention from the generator.
  const auto compute_probabilities = [&](const DropoutOptions& dropout) {
    SeedAttentionDropout(probe.q.device(), dropout.site);
    return probe.ComputeProbabilities(dropout);
  };
  DropoutOptions dropout = run.MakeDropout(kProbability, probe.q.size(0));
  const at::Tensor dropped = compute_probabilities(dropout);
  const at::Tensor undropped = compute_probabilities({}).to(at::kDouble);
  const at::Tensor is_kept = dropped != 0;
  const double tolerance = GetTolerance(run.type());
  EXPECT_TRUE(IsClose(dropped, undropped * is_kept / (1 - kProbability), tolerance));
  const double visible_count = DropoutProbe::kSequenceCount * query_count *
                               (DropoutProbe::kKeyCount - (query_count - 1) / 2.0);
  EXPECT_NEAR(is_kept.sum().item<double>(), visible_count * (1 - kProbability),
              4 * std::sqrt(visible_count * kProbability * (1 - kProbability)));
  EXPECT_FALSE(is_kept[0].equal(is_kept[1]));
  EXPECT_TRUE(IsClose(probe.ComputeBackwardProbabilities(dropped), dropped, tolerance));
  EXPECT_TRUE(compute_probabilities(dropout).equal(dropped));
  const at::NoGradGuard no_grad;
  EXPECT_TRUE(compute_probabilities(dropout).equal(dropped));
  ++dropout.site;
  EXPECT_FALSE(is_kept.equal(compute_probabilities(dropout) != 0));
}

// On Hopper, these run dense cuDNN, ragged cuDNN and FlashAttention.
TEST_P(KernelTest, AttentionUsesSameDropoutMaskInBothPasses) {
  ExpectSameMaskInBothPasses(MakeTestedRun({}), DropoutProbe::kKeyCount, /*is_uniform=*/true);
  ExpectSameMaskInBothPasses(MakeTestedRun({}), DropoutProbe::kKeyCount, /*is_uniform=*/false);
  ExpectSameMaskInBothPasses(MakeTestedRun({}), /*query_count=*/24, /*is_uniform=*/false);
}

void ExpectGraphReplayDrawsNewMasks(KernelRun& run, bool is_uniform) {
  const DropoutProbe probe(run, DropoutProbe::kKeyCount, is_uniform);
  const at::Device device = probe.q.device();
  const DropoutOptions dropout =
      run.MakeDropout(DropoutProbe::kDropoutProbability, probe.q.size(0));
  const at::NoGradGuard no_grad;
  SeedAttentionDropout(device, 1);
  const at::Tensor first_result = probe.ComputeProbabilities(dropout);
  GraphMemoryPool pool(device, /*reserved_bytes=*/0);
  CudaGraph graph(pool, {}, [&](const Tensors& /*inputs*/) {
    return Tensors{probe.ComputeProbabilities(dropout)};
  });
  dropout.row_seeds.bitwise_not_();
  SeedAttentionDropout(device, 2);
  const at::Tensor replay_result = graph.Replay({})[0];
  EXPECT_FALSE(replay_result.equal(first_result));
  SeedAttentionDropout(device, 2);
  EXPECT_TRUE(replay_result.equal(probe.ComputeProbabilities(dropout)));
}

TEST_P(KernelTest, AttentionInGraphDrawsMasksFromCurrentSeeds) {
  KernelRun run = MakeTestedRun({});
  if (run.type() != at::kBFloat16) return;  // The reference implementation cannot be captured.
  // Nor can the default stream.
  const StreamPool streams(at::empty({1}, run.device()).device(), /*side_stream_count=*/1);
  for (const bool is_uniform : {false, true}) {
    streams.RunOnStream(0, [&] { ExpectGraphReplayDrawsNewMasks(run, is_uniform); });
  }
}

TEST_P(KernelTest, AttentionIsIndependentOfOtherSequencesAndThreadCount) {
  const AttentionHeads heads = {4, 2, 24};
  KernelRun run = MakeTestedRun({});
  const bool is_cpu_kernel = run.device().is_cpu() && run.type() != at::kDouble;
  const at::Tensor x = run.MakeNormal({90, 192}, run.type()).requires_grad_();
  const at::Tensor out_grad = run.MakeNormal({90, 96}, run.type());
  const DropoutOptions dropout = run.MakeDropout(is_cpu_kernel ? 0.1 : 0, 90);
  const auto run_between_nan_sequences = [&](int64_t rows_before, int64_t rows_after) {
    const at::Tensor qkv = at::constant_pad_nd(x, {0, 0, rows_before, rows_after},
                                               std::numeric_limits<double>::quiet_NaN());
    const DropoutOptions padded = {
        dropout.probability, at::constant_pad_nd(dropout.row_seeds, {rows_before, rows_after})};
    const PackedSequences sequences =
        MakeSequences({heads, {rows_before, 90, rows_after}}, run.device());
    const at::Tensor out = ComputeAttention(qkv, heads, sequences, padded);
    EXPECT_EQ(out.isnan().sum().item<int64_t>(), (rows_before + rows_after) * out.size(1));
    const at::Tensor sequence_out = out.narrow(0, rows_before, 90);
    return Tensors{sequence_out, torch::autograd::grad({sequence_out}, {x}, {out_grad})[0]};
  };
  const Tensors with_neighbors = run_between_nan_sequences(13, 101);
  at::set_num_threads(1);
  const Tensors without_neighbors = run_between_nan_sequences(0, 0);
  for (const int i : {0, 1}) {
    EXPECT_TRUE(IsClose(with_neighbors[i], without_neighbors[i],
                        is_cpu_kernel ? 0 : GetTolerance(run.type())));
  }
}

TEST(AttentionHeads, RejectsNonPositiveWindowAndScale) {
  for (const AttentionHeads& heads :
       {AttentionHeads{1, 1, 4, /*window=*/0}, {1, 1, 4, std::nullopt, /*scale=*/-1}}) {
    EXPECT_THROW(
        ComputeAttention(at::zeros({5, 12}), heads, MakeSequences({heads, {5}}, at::kCPU), {}),
        std::logic_error);
  }
}

TEST(AttentionOffsets, AreValidatedBeforeKernelLaunch) {
  const AttentionHeads heads = {2, 1, 4};
  const auto run_attention = [&](const PackedSequences& sequences) {
    ComputeAttention(at::zeros({5, 8}), at::zeros({6, 8}), heads, sequences, {});
  };
  PackedSequences sequences = MakeSequences({heads, {2, 4}, {2, 3}}, at::kCPU);
  EXPECT_NO_THROW(run_attention(sequences));
  --sequences.max_key_count;
  EXPECT_THROW(run_attention(sequences), std::logic_error);
  EXPECT_THROW(run_attention(MakeSequences({heads, {2, 5}, {2, 3}}, at::kCPU)), std::logic_error);
  EXPECT_THROW(run_attention(MakeSequences({heads, {2, 4}, {3, 2}}, at::kCPU)), std::logic_error);
}

}  // namespace
}  // namespace baton::test
