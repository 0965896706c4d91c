// The chunked delta rule against its recurrence in fp64.
#include "kernels/ops/delta_rule.h"

#include <cmath>
#include <stdexcept>

#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

using Tensors = std::vector<at::Tensor>;

struct DeltaRuleProblem {
  int64_t row_count, key_dim, group_size;
  bool has_equal_keys = false;    // With beta near 1, the worst case of the triangular inverse.
  bool has_strong_decay = false;  // Some rows erase the state, among rows that barely decay.
};

DeltaRuleResult RunRecurrence(const DeltaRuleInputs& inputs) {
  const int64_t group_size = inputs.q.size(2) / inputs.k.size(2);
  at::Tensor state = inputs.state;
  Tensors outputs;
  for (int64_t row = 0; row < inputs.q.size(1); ++row) {
    const auto select_row = [&](const at::Tensor& x) { return x.select(1, row).unsqueeze(2); };
    const at::Tensor key = select_row(inputs.k);
    state = state * select_row(inputs.log_decay).exp().unsqueeze(3);
    state = state + select_row(inputs.beta).unsqueeze(3) * key.mT() *
                        (select_row(inputs.v) - key.matmul(state));
    outputs.push_back(select_row(inputs.q).matmul(state.repeat_interleave(group_size, 1)));
  }
  return {at::stack(outputs, 1).squeeze(3), state};
}

// Returns the output, the state and the inputs' gradients.
Tensors RunProblem(KernelRun run, const DeltaRuleProblem& problem) {
  constexpr int64_t kBatchSize = 2, kHeadCount = 3, kValueDim = 5;
  const auto make_input = [&](int64_t row_count, at::IntArrayRef row_shape) {
    return run.MakeInput(kBatchSize * row_count, c10::multiply_integers(row_shape), run.type())
        .unflatten(1, row_shape)
        .unflatten(0, {kBatchSize, row_count});
  };
  const int64_t row_count = problem.row_count;
  at::Tensor k = make_input(row_count, {kHeadCount, problem.key_dim});
  if (problem.has_equal_keys) k = k.narrow(1, 0, 1).expand_as(k);
  const at::Tensor rates = make_input(row_count, {kHeadCount});
  const DeltaRuleInputs inputs{
      .q = make_input(row_count, {kHeadCount * problem.group_size, problem.key_dim}),
      .k = k / k.norm(2, 3, true),
      .v = make_input(row_count, {kHeadCount, kValueDim}),
      .beta = (make_input(row_count, {kHeadCount}) + 2 * problem.has_equal_keys).sigmoid(),
      .log_decay = -0.02 * rates.exp() - 1e4 * problem.has_strong_decay * (rates > 1.5),
      .state = make_input(kHeadCount, {problem.key_dim, kValueDim})};
  const DeltaRuleResult result = (run.is_reference() ? RunRecurrence : ApplyDeltaRule)(inputs);
  Tensors results = {result.output, result.state};
  run.RunBackward(results);
  for (const at::Tensor& input : run.inputs()) results.push_back(input.grad());
  return results;
}

TEST_P(KernelTest, DeltaRuleMatchesRecurrence) {
  if (GetParam().simd_target != 0 || GetParam().type == at::kBFloat16)
    GTEST_SKIP() << "runs in the master type, and has no SIMD kernel";
  for (const DeltaRuleProblem& problem : std::vector<DeltaRuleProblem>{
           {1, 8, 1}, {32, 8, 1}, {37, 8, 2}, {64, 64, 1, true}, {70, 64, 3, false, true}}) {
    const Tensors expected = RunProblem({{}, GetParam(), /*is_reference=*/true}, problem);
    const Tensors actual = RunProblem(MakeTestedRun({}), problem);
    // Rounding errors accumulate over the rows, as the square root of their count.
    const double tolerance = GetTolerance(GetParam().type) * std::sqrt(problem.row_count);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(IsClose(actual[i], expected[i], tolerance))
          << "result " << i << " with row_count " << problem.row_count;
    }
  }
}

TEST(DeltaRule, RejectsInconsistentShapes) {
  const at::Tensor rows = at::zeros({1, 4, 2, 8}), gates = at::zeros({1, 4, 2});
  EXPECT_THROW(ApplyDeltaRule({rows, rows, rows, gates, gates, at::zeros({2, 1, 8, 8})}),
               std::logic_error);
}

}  // namespace
}  // namespace baton::test
