// ARMT's golden gradients and its switches, on every layout.
#include "tests/support/golden.h"
#include "tests/trainer/step/step_test.h"

namespace baton::test {
namespace {

// The parameter is the name of a golden, so the model of StepTest is replaced.
class GoldenStepTest : public StepTest {
 protected:
  void SetUp() override {
    if (std::get<0>(GetParam()) == "cuda" && !at::hasCUDA()) GTEST_SKIP() << "no CUDA device";
    runtime_ = &GetRuntime(std::get<0>(GetParam()));
  }
};

TEST_P(GoldenStepTest, GradientsMatchOnEveryLayout) {
  const GoldenModel golden(std::get<1>(GetParam()));
  const auto unsharded_model = golden.MakeModel();
  LossAndGradients expected{golden.RunAndCompare(*unsharded_model)};
  for (const Parameter& weight : unsharded_model->weights().parameters())
    expected.gradients[weight.name] = weight.grad;

  // Copies of the text have the same mean loss, and give data-parallel ranks a sample each.
  const std::vector<int32_t> tokens = golden.GetTokens();
  const std::vector<Sample> samples(2, Sample(tokens, std::ssize(tokens) - 1));
  std::vector<WeightSharding> shardings(1);
  if (world_.size() > 1) shardings.push_back({world_.rank(), world_.size()});
  for (const WeightSharding& sharding : shardings) {
    SetModel(golden.MakeModel(runtime_->device(), sharding));
    ExpectOnEveryLayout(samples, 0, expected, {1});
  }
}

class ArmtSwitchStepTest : public StepTest {};

TEST_P(ArmtSwitchStepTest, GradientsMatchOnEveryLayout) {
  const std::vector<Sample> samples = MakeBatch({4, 1, 3});
  ExpectOnEveryLayout(samples, 0, ComputeReference(*model_, samples, 0), {2});
}

std::string FormatTestName(const testing::TestParamInfo<StepTest::ParamType>& info) {
  std::string name = std::get<0>(info.param) + "_" + std::get<1>(info.param);
  std::ranges::replace(name, '-', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Devices, GoldenStepTest,
                         testing::Combine(testing::Values("cpu", "cuda"),
                                          testing::Values("armt-llama", "armt-window",
                                                          "armt-gemma")),
                         FormatTestName);
INSTANTIATE_TEST_SUITE_P(
    Devices, ArmtSwitchStepTest,
    testing::Combine(testing::Values("cpu", "cuda"),
                     testing::Values("llama_armt_normalized_nodenominator_layers")),
    FormatTestName);

}  // namespace
}  // namespace baton::test
