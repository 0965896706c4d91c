// Steps with a cell for each layer (sharded weights, layer recomputation) and with offloaded
// inputs.
#include "base/error.h"
#include "tests/trainer/step/step_test.h"
#include "trainer/eval/sharded_inference.h"

namespace baton::test {
namespace {

TEST_P(StepTest, LayerRecomputationAndOffloadingMatchTheReference) {
  should_recompute_layers_ = policy_.offloads_inputs = true;
  const int bptt = world_.size() == 2 ? 3 : 0;
  ExpectOnEveryLayout(mixed_batch_, bptt, GetMixedBatchReference(bptt), {3});
}

TEST_P(StepTest, OffloadedStatesOfWholeSegmentsMatchTheReference) {
  if (world_.size() > 1 || std::get<1>(GetParam()) != "llama_armt_normalized")
    GTEST_SKIP() << "one rank and one variant suffice";
  const LossAndGradients& expected = GetMixedBatchReference(0);
  policy_.offloads_inputs = true;
  ExpectOnEveryLayout(mixed_batch_, 0, expected, {3});
  policy_.cuda_graphs = CudaGraphLimits();
  ExpectOnEveryLayout(mixed_batch_, 0, expected, {3});
}

// Sets its state in every layer, though it declares that the last one does.
class MisdeclaredMemory : public Memory {
 public:
  MisdeclaredMemory(const MemoryOptions& /*options*/, const Architecture& backbone)
      : Memory({.states = {{{1}, 0, backbone.layer_count - 1, /*has_gradient=*/false}},
                .has_layer_hooks = true}) {}

  void AfterLayer(int64_t /*layer*/, const LayerActivations& /*activations*/,
                  const MemoryState& state, MemoryState& next_state) const override {
    next_state[0] = (next_state[0].defined() ? next_state[0] : state[0]) + 1;
  }
};

TEST_P(StepTest, LayerCellsRefuseAStateThatSeveralLayersWrite) {
  if (world_.size() > 1 || GetParam() != ParamType("cpu", "gpt2_rmt"))
    GTEST_SKIP() << "one variant suffices";
  RegisterMemory("misdeclared", MakeMemoryOf<MisdeclaredMemory>);
  ModelSpec spec = model_->spec();
  spec.memory.kind = "misdeclared";
  SetModel(std::make_unique<Model>(spec, at::kCPU, at::kDouble, /*is_trainable=*/true));
  EXPECT_NO_THROW(RunStep(MakeBatch({2}), {}));
  EXPECT_THROW(RunStep(MakeBatch({2}), {.should_recompute_layers = true}), UserError);
}

TEST_P(StepTest, ShardedWeightsMatchTheReference) {
  if (world_.size() == 1 || model_->spec().tuning.kind != TuningKind::kFull)
    GTEST_SKIP() << "needs two ranks and full tuning";
  const std::vector<Sample> short_batch = MakeBatch({2});
  const LossAndGradients& expected = GetMixedBatchReference(0);
  const LossAndGradients& expected_truncated = GetMixedBatchReference(3);
  const LossAndGradients expected_short = ComputeReference(*model_, short_batch, 0);
  ResetModel(at::kDouble, /*dropout=*/0, {world_.rank(), world_.size()});
  ExpectOnEveryLayout(mixed_batch_, 0, expected, {3});
  ExpectOnEveryLayout(short_batch, 0, expected_short, {1});
  should_recompute_layers_ = policy_.offloads_inputs = true;
  ExpectOnEveryLayout(mixed_batch_, 3, expected_truncated, {2});
  for (const ShardedLayer& layer : model_->weights().sharded_layers())
    EXPECT_FALSE(layer.has_weights());
}

TEST_P(StepTest, ShardedWeightsChangeNoResultOfTheFastKernels) {
  if (world_.size() == 1 || model_->spec().tuning.kind != TuningKind::kFull)
    GTEST_SKIP() << "needs two ranks and full tuning";
  // Both steps have a cell for each layer, so that they round alike and draw the same masks.
  ParallelLayout layout = longest_pipeline_;
  layout.should_recompute_layers = true;
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    ResetModel(type, /*dropout=*/0.2);
    const LossAndGradients expected = RunStep(mixed_batch_, layout);
    ResetModel(type, /*dropout=*/0.2, {world_.rank(), world_.size()});
    ExpectNear(RunStep(mixed_batch_, longest_pipeline_), expected, 1e-4);
  }
}

TEST_P(StepTest, ShardedInferenceServesRanksWithUnequalWork) {
  if (world_.size() == 1 || model_->spec().tuning.kind != TuningKind::kFull)
    GTEST_SKIP() << "needs two ranks and full tuning";
  // Rank 0 evaluates nothing, and then a stop request reaches it alone.
  const std::vector<Sample> samples = MakeBatch({1 + 2 * world_.rank()});
  const double expected = ComputeReference(*model_, samples, 0).loss * samples[0].label_count();
  ResetModel(at::kDouble, /*dropout=*/0, {world_.rank(), world_.size()});
  const MicroBatch micro_batch = MakeAlignedMicroBatch(samples, {0}, kSegmentLength);
  const auto evaluate = [&] {
    if (world_.rank() == 0) throw StopRequestedError();
    const RankWorkload workload =
        MakeForwardWorkload(samples, micro_batch, 0, micro_batch.segment_count(),
                            {.segmentation = model_->spec().segmentation(), .layer_count = 3},
                            /*preceding_token_count=*/0, /*rank=*/0);
    EXPECT_NEAR(executor_->Run(workload).loss.item<double>(), expected, 1e-11 * expected);
  };
  const ShardedInference inference{model_->weights(), runtime_->transport(), world_};
  if (world_.rank() == 0) {
    EXPECT_THROW(inference.Run(evaluate), StopRequestedError);
  } else {
    inference.Run(evaluate);
  }
}

}  // namespace
}  // namespace baton::test
