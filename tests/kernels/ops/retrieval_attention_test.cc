#include "kernels/ops/retrieval_attention.h"

#include <cmath>
#include <format>
#include <limits>
#include <stdexcept>

#include "kernels/raw/nearest_keys_args.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/ops/attention_problem.h"

namespace baton::test {
namespace {

using Tensors = std::vector<at::Tensor>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Compares every `stride`-th query with a stable sort of all its scores.
void ExpectMatchesStableSort(const at::Tensor& queries, const KeyBanks& banks,
                             int64_t neighbor_count, int64_t stride = 1) {
  SCOPED_TRACE(std::format("{} queries, {} neighbors", queries.size(1), neighbor_count));
  const auto subsample = [&](const at::Tensor& x) {
    return x.slice(1, 0, std::nullopt, stride).cpu();
  };
  at::Tensor scores = subsample(queries).bmm(banks.keys.cpu().mT());
  if (banks.scales.defined()) scores *= banks.scales.cpu().unsqueeze(1);
  scores.masked_fill_(at::arange(scores.size(2)) >= banks.counts.cpu().view({-1, 1, 1}),
                      -kInfinity);
  const auto [sorted, order] = at::constant_pad_nd(scores, {0, neighbor_count}, -kInfinity)
                                   .sort(/*stable=*/true, 2, /*descending=*/true);
  const NearestKeys nearest = FindNearestKeys(queries, banks, neighbor_count);
  EXPECT_TRUE(subsample(nearest.scores).equal(sorted.slice(2, 0, neighbor_count)));
  EXPECT_TRUE(subsample(nearest.indices)
                  .equal(order.masked_fill(sorted.isneginf(), 0).slice(2, 0, neighbor_count)));
}

// Small integers make every score exact, and produce many ties.
KeyBanks MakeIntegerBanks(KernelRun& run, const Lengths& counts, int64_t head_dim) {
  const int64_t capacity = std::ranges::max(counts);
  return {run.MakeNormal({std::ssize(counts), capacity, head_dim}, run.master_type()).round(),
          at::tensor(counts).to(run.device()),
          run.MakeNormal({std::ssize(counts), capacity}, run.master_type()).abs().ceil()};
}

TEST_P(KernelTest, NearestKeysMatchStableSortOfValidKeys) {
  KernelRun run = MakeTestedRun({});
  for (const auto [row_count, head_dim] : {std::pair(1, 8), {70, 5}, {131, 64}}) {
    const at::Tensor queries = run.MakeNormal({5, row_count, head_dim}, run.master_type()).round();
    const KeyBanks banks = MakeIntegerBanks(run, {301, 0, 1, 64, 77}, head_dim);
    ExpectMatchesStableSort(queries, {banks.keys, banks.counts}, 1);
    ExpectMatchesStableSort(queries, banks, 7);
    ExpectMatchesStableSort(queries, banks, raw::kMaxNeighborCount);
  }
  ExpectMatchesStableSort(
      at::ones({1, 2, 4}, at::TensorOptions(run.device()).dtype(run.master_type())),
      MakeIntegerBanks(run, {3}, 4), 5);
}

// A tile has 2^23 scores: two whole banks in the first case, and part of one in the second.
TEST_P(KernelTest, NearestKeysSpanSeveralTiles) {
  KernelRun run = MakeTestedRun({});
  if (run.type() == at::kBFloat16 || GetParam().simd_target != 0) return;
  for (const auto& [counts, query_count] :
       {std::pair(Lengths{4096, 9, 4000}, 700), {Lengths{4096}, 2100}}) {
    const at::Tensor queries =
        run.MakeNormal({std::ssize(counts), query_count, 4}, run.master_type(), 9).round();
    ExpectMatchesStableSort(queries, MakeIntegerBanks(run, counts, 4), 2, /*stride=*/41);
  }
}

TEST(NearestKeys, RejectsInvalidNeighborCount) {
  const KeyBanks banks = {at::zeros({1, 4, 2}), at::tensor({4}, at::kLong)};
  for (const int64_t count : {int64_t{0}, raw::kMaxNeighborCount + 1}) {
    EXPECT_THROW(FindNearestKeys(at::zeros({1, 1, 2}), banks, count), std::logic_error);
  }
}

// One softmax over all keys of a sequence and of its bank, with the others masked.
at::Tensor ComputeDenseAttention(const at::Tensor& q, const at::Tensor& kv,
                                 const AttentionProblem& problem, const Retrieval& retrieval) {
  const AttentionHeads& heads = problem.heads;
  const auto split_sequences = [&](const at::Tensor& x, const Lengths& lengths) {
    return x.unflatten(1, {-1, heads.head_dim}).transpose(0, 1).split_with_sizes(lengths, 1);
  };
  const Tensors queries = split_sequences(q, problem.query_counts);
  const Tensors bank_queries = split_sequences(retrieval.queries, problem.query_counts);
  const Tensors pairs = split_sequences(kv, problem.key_counts);
  Tensors sequence_outputs;
  for (int64_t i = 0; i < std::ssize(queries); ++i) {
    const at::Tensor distances =
        at::arange(problem.key_counts[i] - problem.query_counts[i], problem.key_counts[i])
            .unsqueeze(1) -
        at::arange(problem.key_counts[i]);
    const at::Tensor is_masked = (distances < 0) | (distances >= heads.window.value_or(1000));
    Tensors head_outputs;
    for (int64_t head = 0; head < heads.query_head_count; ++head) {
      const int64_t kv_head = head * heads.kv_head_count / heads.query_head_count;
      const int64_t bank = i * heads.kv_head_count + kv_head;
      const auto count = retrieval.banks.counts[bank].item<int64_t>();
      const at::Tensor keys =
          retrieval.banks.keys[bank] * retrieval.banks.scales[bank].unsqueeze(1);
      const at::Tensor bank_scores = bank_queries[i][head].mm(keys.slice(0, 0, count).t());
      const at::Tensor ranks = bank_scores.argsort(int64_t{1}, /*descending=*/true).argsort();
      const at::Tensor scores =
          at::cat({queries[i][head].mm(pairs[i][kv_head].t()).masked_fill(is_masked, -kInfinity) *
                       heads.GetScale(),
                   bank_scores.masked_fill(ranks >= retrieval.neighbor_count, -kInfinity) *
                           heads.GetScale() +
                       retrieval.score_offset},
                  1);
      head_outputs.push_back(scores.softmax(1).mm(at::cat(
          {pairs[i][heads.kv_head_count + kv_head], retrieval.values[bank].slice(0, 0, count)})));
    }
    sequence_outputs.push_back(at::cat(head_outputs, 1));
  }
  return at::cat(sequence_outputs);
}

// Returns the output and the gradients of q, kv and the queries for the banks.
Tensors RunRetrievalAttention(KernelRun run, const AttentionProblem& problem) {
  const int64_t row_count = SumLengths(problem.query_counts);
  const int64_t bank_count = std::ssize(problem.key_counts) * problem.heads.kv_head_count;
  const at::Tensor q = run.MakeInput(row_count, problem.query_column_count(), run.type());
  const at::Tensor kv =
      run.MakeInput(SumLengths(problem.key_counts), 2 * problem.key_column_count(), run.type());
  const std::vector<int64_t> bank_shape = {bank_count, 70, problem.heads.head_dim};
  const Retrieval retrieval = {
      .queries = run.MakeInput(row_count, problem.query_column_count(), run.type()),
      // The banks are full, empty, smaller than neighbor_count, and so on.
      .banks = {run.MakeNormal(bank_shape, run.master_type()),
                at::tensor({70, 0, 2, 33, 65, 5, 70, 9}, at::kLong)
                    .slice(0, 0, bank_count)
                    .to(run.device()),
                run.MakeNormal({bank_count, 70}, run.master_type(), 0.5).abs()},
      .values = run.MakeNormal(bank_shape, run.master_type()),
      .neighbor_count = 5,
      .score_offset = -0.5};
  const auto run_op = [&] {
    return ComputeRetrievalAttention(q, kv, problem.heads, MakeSequences(problem, run.device()), {},
                                     retrieval);
  };
  Tensors results = {run.is_reference() ? ComputeDenseAttention(q, kv, problem, retrieval)
                                        : run_op()};
  if (!run.is_reference()) {
    const at::NoGradGuard no_grad;
    EXPECT_TRUE(run_op().equal(results[0])) << "the output depends on grad mode";
    for (const at::Tensor& x : {retrieval.banks.keys, retrieval.banks.scales, retrieval.values})
      x.zero_();
  }
  run.RunBackward(results);
  for (const at::Tensor& input : run.inputs()) results.push_back(input.grad());
  return results;
}

TEST_P(KernelTest, RetrievalAttentionMatchesOneSoftmaxOverAllKeys) {
  const std::vector<AttentionProblem> problems = {
      {.heads = {3, 3, 16}, .key_counts = {40, 40}},
      {.heads = {6, 2, 64}, .key_counts = {90, 3, 0, 50}, .query_counts = {37, 0, 0, 50}},
      {.heads = {4, 2, 10, /*window=*/6, /*scale=*/0.4},
       .key_counts = {20, 45, 4},
       .query_counts = {3, 40, 1}},
      {.heads = {4, 1, 32}, .key_counts = {9, 1, 30}, .query_counts = {1, 1, 1}}};
  for (const AttentionProblem& problem : problems) {
    const Tensors expected =
        RunRetrievalAttention({{}, GetParam(), /*is_reference=*/true}, problem);
    const Tensors actual = RunRetrievalAttention(MakeTestedRun({}), problem);
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(actual[i].scalar_type(), GetParam().type);
      const at::Tensor error = actual[i].to(at::kCPU, at::kDouble) - expected[i];
      EXPECT_LE(error.norm().item<double>(),
                GetTolerance(GetParam().type) * expected[i].norm().item<double>())
          << "head_dim " << problem.heads.head_dim << ", result " << i;
    }
  }
}

}  // namespace
}  // namespace baton::test
