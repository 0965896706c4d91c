// Tests attention with a matrix unit: the processor's own if it has one, and otherwise an
// emulation.
#include "kernels/cpu/matrix_unit.h"

#include <ATen/Parallel.h>
#include <hwy/detect_targets.h>

#include <algorithm>
#include <atomic>
#include <format>
#include <mutex>
#include <new>
#include <set>
#include <tuple>
#include <utility>

#include "base/random.h"
#include "base/strings.h"
#include "kernels/cpu/attention.h"
#include "kernels/ops/attention.h"
#include "kernels/runtime/platform.h"
#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

using Tensors = std::vector<at::Tensor>;
using Lengths = std::vector<int64_t>;

// Follows the pseudocode of the TDPBF16PS instruction, with the tile strides of oneDNN's brgemm.
void EmulateGemm(const raw::MatrixUnitGemmArgs& args) {
  for (int64_t i = 0; i < args.m; ++i) {
    const at::BFloat16* a = static_cast<const at::BFloat16*>(args.a) + i * args.lda;
    float* c = args.c + i * args.ldc;
    if (!args.accumulate) std::fill_n(c, args.n, 0.0F);
    for (int64_t pair = 0; pair < args.k / 2; ++pair) {
      const at::BFloat16* b = static_cast<const at::BFloat16*>(args.b) + pair * 2 * args.ldb;
      const float even = a[2 * pair];
      const float odd = a[2 * pair + 1];
      for (int64_t j = 0; j < args.n; ++j) c[j] += even * b[2 * j] + odd * b[2 * j + 1];
    }
  }
}

// A MatrixUnit that checks and records its calls. It is static, because they take no context.
struct RecordingUnit {
  using Shape = std::tuple<int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, bool>;

  static void RunGemm(const raw::MatrixUnitGemmArgs& args) {
    if (!std::exchange(has_configured_tiles, true)) ++unreleased_thread_count;
    if (should_throw) throw std::bad_alloc();
    const Shape shape = {args.m, args.n, args.k, args.lda, args.ldb, args.ldc, args.accumulate};
    ASSERT_TRUE(args.m > 0 && args.n > 0 && args.k > 0 && args.k % 2 == 0 && args.lda >= args.k &&
                args.ldb >= args.n && args.ldc >= args.n)
        << testing::PrintToString(shape);
    (FindMatrixUnit() != nullptr ? FindMatrixUnit()->run_gemm : EmulateGemm)(args);
    const std::scoped_lock lock(mutex);
    shapes.insert(shape);
  }
  static void ReleaseTiles() {
    if (std::exchange(has_configured_tiles, false)) --unreleased_thread_count;
    if (FindMatrixUnit() != nullptr) FindMatrixUnit()->release_tiles();
  }

  static constexpr raw::MatrixUnit kInterface = {RunGemm, ReleaseTiles};
  static inline thread_local bool has_configured_tiles = false;
  static inline std::atomic<int> unreleased_thread_count = 0;
  static inline bool should_throw = false;
  static inline std::mutex mutex;
  static inline std::set<Shape> shapes;
};

struct Problem {
  AttentionHeads heads;
  Lengths key_counts;
  Lengths query_counts = key_counts;
  double dropout_probability = 0;
  bool is_causal = true;
};

// Returns the output and the gradients of q, k and v.
Tensors RunTiledAttention(KernelRun run, const Problem& problem) {
  const auto make_offsets = [](const Lengths& lengths) {
    return at::constant_pad_nd(at::tensor(lengths).cumsum(0), {1, 0}).to(at::kInt);
  };
  const PackedSequences sequences = {make_offsets(problem.query_counts),
                                     make_offsets(problem.key_counts),
                                     std::ranges::max(problem.query_counts),
                                     std::ranges::max(problem.key_counts), problem.is_causal};
  const AttentionHeads& heads = problem.heads;
  const at::Tensor q = run.MakeNormal({sequences.query_offsets[-1].item<int64_t>(),
                                       heads.query_head_count * heads.head_dim},
                                      run.type())
                           .requires_grad_();
  const at::Tensor kv = run.MakeNormal({sequences.key_offsets[-1].item<int64_t>(),
                                        2 * heads.kv_head_count * heads.head_dim},
                                       run.type())
                            .requires_grad_();
  const at::Tensor out = ComputeAttention(q, kv, heads, sequences,
                                          run.MakeDropout(problem.dropout_probability, q.size(0)));
  run.RunBackward({out});
  const Tensors kv_grads = kv.grad().chunk(2, 1);
  return {out, q.grad(), kv_grads[0], kv_grads[1]};
}

class MatrixUnitTest : public KernelTest {
 protected:
  void SetUp() override {
    KernelTest::SetUp();
    RecordingUnit::shapes.clear();
    RecordingUnit::should_throw = false;
    raw::SetAttentionMatrixUnit(&RecordingUnit::kInterface);
  }
  void TearDown() override {
    EXPECT_EQ(RecordingUnit::unreleased_thread_count, 0);
    raw::SetAttentionMatrixUnit(FindMatrixUnit());
    KernelTest::TearDown();
  }

  // Uses the error bounds of ops/attention_test.cc.
  void ExpectMatchesFp64(const Problem& problem) const {
    SCOPED_TRACE(std::format("head_dim {}, queries [{}], keys [{}], is_causal {}",
                             problem.heads.head_dim, JoinStrings(problem.query_counts, ", "),
                             JoinStrings(problem.key_counts, ", "), problem.is_causal));
    RecordingUnit::shapes.clear();
    const Tensors expected = RunTiledAttention({{}, GetParam(), /*is_reference=*/true}, problem);
    const Tensors actual = RunTiledAttention(MakeTestedRun({}), problem);
    EXPECT_FALSE(RecordingUnit::shapes.empty());
    const double tolerance = GetTolerance(at::kBFloat16);
    for (size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(std::format("result {}", i));
      const at::Tensor error = actual[i].to(at::kDouble) - expected[i];
      EXPECT_LE(error.norm().item<double>(), tolerance / 2 * expected[i].norm().item<double>());
      EXPECT_LE(error.abs().max().item<double>(),
                tolerance * expected[i].abs().max().item<double>());
    }
  }
};

TEST_P(MatrixUnitTest, SupportsAnyHeadDim) {
  for (const int64_t head_dim : {1, 7, 16, 32, 48, 64, 81, 128, 256}) {
    ExpectMatchesFp64({{1, 1, head_dim}, {17, 1, 80}});
  }
}

TEST_P(MatrixUnitTest, SupportsFewerQueriesThanKeys) {
  ExpectMatchesFp64({{6, 2, 16}, {150, 9, 0, 200, 33}, {70, 0, 0, 1, 33}});
  ExpectMatchesFp64({{4, 1, 32}, {65, 3, 20}, {1, 0, 1}});
}

TEST_P(MatrixUnitTest, SupportsSlidingWindows) {
  for (const int64_t window : {2, 17, 64, 100}) {
    SCOPED_TRACE(std::format("window {}", window));
    ExpectMatchesFp64({{2, 1, 16, window, /*scale=*/0.2},
                       {230, 3, 200, 140},
                       {230, 3, 70, 1},
                       /*dropout_probability=*/window == 17 ? 0.3 : 0});
  }
}

TEST_P(MatrixUnitTest, MatchesReferenceOnRandomShapes) {
  Rng rng(DeriveSeed(GetParam().simd_target, 11));
  for (int trial = 0; trial < 8; ++trial) {
    Problem problem = {{rng.NextInt(1, 2), 1, rng.NextInt(2, 40)},
                       {rng.NextInt(2, 200), rng.NextInt(2, 70)}};
    if (trial % 2 != 0) {
      for (int64_t& query_count : problem.query_counts) query_count = rng.NextInt(1, query_count);
    }
    problem.dropout_probability = trial % 4 < 2 ? 0 : 0.3;
    problem.is_causal = trial < 6;
    ExpectMatchesFp64(problem);
  }
}

TEST_P(MatrixUnitTest, IsIndependentOfThreadCount) {
  const Problem problem = {
      .heads = {4, 2, 24}, .key_counts = {90, 13, 40}, .dropout_probability = 0.1};
  const Tensors expected = RunTiledAttention(MakeTestedRun({}), problem);
  at::set_num_threads(1);
  const Tensors actual = RunTiledAttention(MakeTestedRun({}), problem);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(actual[i].equal(expected[i])) << i;
}

// Three GEMMs, one of which may or may not accumulate, times 4 key counts and 4 panel counts.
TEST_P(MatrixUnitTest, UsesBoundedNumberOfShapes) {
  Lengths key_counts;
  for (int64_t key_count = 1; key_count < 200; key_count += 7) key_counts.push_back(key_count);
  for (const int64_t max_key_count : {70, 130, 200}) {
    RunTiledAttention(MakeTestedRun({}), {{1, 1, 2}, {max_key_count}});
  }
  RunTiledAttention(MakeTestedRun({}), {{1, 1, 2}, key_counts});
  EXPECT_LE(RecordingUnit::shapes.size(), 4 * 4 * 4);
}

TEST_P(MatrixUnitTest, IsNotUsedForFp32) {
  RunTiledAttention({{}, {at::kCPU, at::kFloat}, /*is_reference=*/false}, {{2, 2, 16}, {40}});
  EXPECT_TRUE(RecordingUnit::shapes.empty());
}

TEST_P(MatrixUnitTest, PropagatesExceptionsFromWorkerThreads) {
  RecordingUnit::should_throw = true;
  EXPECT_THROW(RunTiledAttention(MakeTestedRun({}), {{4, 4, 16}, {40}}), std::bad_alloc);
}

// The best instruction set, and the one with the fewest lanes.
INSTANTIATE_TEST_SUITE_P(Backends, MatrixUnitTest,
                         testing::Values(KernelBackend{at::kCPU, at::kBFloat16},
                                         KernelBackend{at::kCPU, at::kBFloat16, HWY_SSE2}));

}  // namespace
}  // namespace baton::test
