// One line for each memory, and the tests of what such a line detects.
#include <gmock/gmock.h>
#include <gtest/gtest-spi.h>

#include "base/error.h"
#include "tests/harness/memory_test.h"
#include "tests/harness/step_runner.h"
#include "tests/trainer/step/test_memories.h"

namespace baton::test {
namespace {

BATON_TEST_MEMORY(GatedRmt, "model.memory.kind=gated_rmt");
// ARMT's correction is detached on purpose, which finite differences would report.
BATON_TEST_MEMORY(ArmtWindow, "model.memory.kind=armt", "model.memory.key_width=8",
                  "model.memory.window=true", "model.memory.sink=true",
                  "model.memory.correction=false");
BATON_TEST_MEMORY(Camelot, "model.memory.kind=camelot", "model.memory.slots=7");
BATON_TEST_MEMORY(GatedDeltaNet, "model.memory.kind=gated_deltanet");
BATON_TEST_MEMORY(GatedDeltaNetWindow, "model.memory.kind=gated_deltanet",
                  "model.memory.window=true");
BATON_TEST_MEMORY(Titans, "model.memory.kind=titans");
BATON_TEST_MEMORY(RmtTitans, "model.memory.kind=rmt,titans");

[[maybe_unused]] const bool kAreMemoriesRegistered = [] {
  RegisterMemory("token_sum", MakeMemoryOf<TokenSumMemory>, TokenSumMemory::DeclareKeys());
  RegisterMemory("unusual_states", MakeMemoryOf<UnusualStatesMemory>);
  RegisterMemory("faulty", MakeMemoryOf<FaultyMemory>, FaultyMemory::DeclareKeys());
  return true;
}();

BATON_TEST_MEMORY(TokenSum, "model.memory.kind=token_sum");
BATON_TEST_MEMORY(UnusualStates, "model.memory.kind=unusual_states");
// Without a state, only the loss or the metrics make the executor run a segment that has no label.
BATON_TEST_MEMORY_CHECK(StatelessLoss, EveryLayout, "model.memory.kind=token_sum",
                        "model.memory.sum_has_state=false")
BATON_TEST_MEMORY_CHECK(StatelessMetrics, EveryLayout, "model.memory.kind=token_sum",
                        "model.memory.sum_has_state=false", "model.memory.sum_has_loss=false")

class StepOfMemory : public testing::Test, public StepRunner {
 protected:
  void SetUp() override { runtime_ = &GetRuntime("cpu"); }
};

// The input of layer 0 is the token embeddings, so its statistics follow from two weights.
TEST_F(StepOfMemory, LossAndMetricsHaveTheirDefinedValues) {
  SetModel(MemoryTestModel({"model.memory.kind=token_sum", "model.memory.layers=0"}).MakeModel());
  const std::vector<Sample> samples = {{MakeRandomTokens(1, 18), 1}, {MakeRandomTokens(2, 8), 2}};
  const at::Tensor products = (model_->weights().FindParameter("memory.table")->master *
                               model_->weights().FindParameter("tokens.weight")->master)
                                  .detach();
  double loss_sum = 0, state_mean_sum = 0;
  for (const Sample& sample : samples) {
    const at::Tensor inputs = at::tensor(sample.ReadAllTokens()).slice(0, 0, -1);
    at::Tensor state = at::zeros_like(products[0]);
    for (const at::Tensor& token_ids : inputs.split(kSegmentLength)) {
      state_mean_sum += state.mean().item<double>();
      const at::Tensor sum = products.index_select(0, token_ids).sum(0);
      loss_sum += (sum - state).square().mean().item<double>();
      state = state / 2 + sum;
    }
  }
  // The samples have 17 and 7 input tokens in 4 and 2 segments, of which 4 write a state.
  using testing::DoubleNear, testing::Pair;
  EXPECT_THAT(
      RunStep(samples, {.pipeline_size = world_.size(), .micro_batch_size = 2}).memory_metrics,
      testing::UnorderedElementsAre(
          Pair("memory_loss", DoubleNear(loss_sum / 6, 1e-14)),
          Pair("memory/text_rows", DoubleNear(24.0 / 6, 1e-14)),
          Pair("memory/state_mean", DoubleNear(state_mean_sum / 4, 1e-14))));
}

MemoryTestModel MakeFaultyModel(const std::string& fault) {
  return MemoryTestModel({"model.memory.kind=faulty", "model.memory.fault=" + fault});
}

TEST_F(StepOfMemory, InvalidStateIsAnErrorThatNamesTheTensor) {
  if (world_.size() > 1) GTEST_SKIP() << "only some ranks would throw";
  for (const auto& [fault, message] :
       {std::pair("unset_state", "no hook sets next_state[0] in its write_layer, 1"),
        {"state_shape", "next_state[0] is Double [1, 32] on cpu; expected Double [1, 1, 32]"},
        {"state_type", "next_state[0] is Float [1, 1, 32] on cpu; expected Double"},
        {"initial_shape", "MakeInitialState(1)[0] is Double [1, 32]"},
        {"initial_count", "MakeInitialState() returns 0 tensors"}}) {
    for (const ParallelLayout& layout :
         {ParallelLayout(), {.strip_length = 2}, {.should_recompute_layers = true}}) {
      const auto run_step = [&] {
        SetModel(MakeFaultyModel(fault).MakeModel());
        RunStep({{MakeRandomTokens(1, 14), 1}}, layout);
      };
      EXPECT_THAT(run_step, testing::ThrowsMessage<UserError>(testing::AllOf(
                                testing::HasSubstr("FaultyMemory of model.memory.kind = faulty"),
                                testing::HasSubstr(message))));
    }
  }
}

// Returns the messages of the failures that `check` reports for FaultyMemory.
std::string CollectFailures(void (*check)(const MemoryTestModel&), const std::string& fault) {
  testing::TestPartResultArray results;
  {
    const testing::ScopedFakeTestPartResultReporter reporter(&results);
    check(MakeFaultyModel(fault));
  }
  std::string messages;
  for (int i = 0; i < results.size(); ++i) messages += results.GetTestPartResult(i).message();
  return messages;
}

TEST(MemoryChecks, EachDetectsItsFaults) {
  if (GetTestWorld().size() > 1) GTEST_SKIP() << "one rank suffices";
  for (const auto check : {CheckGradient, CheckCausality, CheckDecoding, CheckEveryLayout})
    EXPECT_EQ(CollectFailures(check, "none"), "");
  using testing::HasSubstr;
  for (const char* fault : {"detached_state", "detached_loss"})
    EXPECT_THAT(CollectFailures(CheckGradient, fault), HasSubstr("from finite differences"));
  EXPECT_THAT(CollectFailures(CheckCausality, "future_rows"), HasSubstr("at earlier tokens"));
  EXPECT_THAT(CollectFailures(CheckCausality, "other_samples"), HasSubstr("the logits of sample"));
  EXPECT_THAT(CollectFailures(CheckCausality, "padding_in_loss"), HasSubstr("the memory loss or"));
  EXPECT_THAT(CollectFailures(CheckDecoding, "earlier_rows"), HasSubstr("decoding differs"));
  EXPECT_THAT(CollectFailures(CheckEveryLayout, "grad_mode"), HasSubstr("the gradient of"));
}

}  // namespace
}  // namespace baton::test
