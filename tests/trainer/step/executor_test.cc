// For every world size and layout, a step must give the gradient of a single fp64 autograd graph.
#include "trainer/step/executor.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <limits>
#include <optional>

#include "base/random.h"
#include "kernels/runtime/platform.h"
#include "model/wavefront/diagonals.h"
#include "tests/trainer/step/step_test.h"
#include "trainer/optim/optimizer.h"
#include "trainer/step/weight_grad_queue.h"

#ifdef BATON_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace baton::test {
namespace {

TEST_P(StepTest, MixedLengths) { ExpectOnEveryLayout(mixed_batch_, 0, GetMixedBatchReference(0)); }

TEST_P(StepTest, FewerSamplesAndSegmentsThanRanks) {
  for (const std::vector<Sample>& samples : {MakeBatch({1}), MakeBatch({2, 1}), MakeBatch({5})}) {
    ExpectOnEveryLayout(samples, 0, ComputeReference(*model_, samples, 0), {1});
  }
}

TEST_P(StepTest, TruncatedBptt) {
  for (const int bptt : {1, 3}) {
    ExpectOnEveryLayout(mixed_batch_, bptt, GetMixedBatchReference(bptt), {2});
  }
  // A rescaled memory reads the initial memory's norm in every segment, which gives it a gradient.
  if (model_->spec().memory.kind != "rmt" || model_->spec().memory.rescales_memory) return;
  const auto reaches_initial_memory = [&](int bptt) {
    return RunStep(MakeBatch({4}), longest_pipeline_, bptt)
        .gradients["memory.initial"]
        .any()
        .item<bool>();
  };
  EXPECT_FALSE(reaches_initial_memory(3));
  EXPECT_TRUE(reaches_initial_memory(4));
}

TEST_P(StepTest, DropoutMasksDependOnlyOnSampleAndSeed) {
  const double baseline_loss = RunStep(mixed_batch_, {}).loss;
  memory_dropout_ = 0.2;
  const bool writes_tokens =
      model_->spec().memory.kind.ends_with("rmt") && !model_->memory_spec().is_layerwise();
  EXPECT_EQ(std::abs(RunStep(mixed_batch_, {}).loss - baseline_loss) > 1e-9, writes_tokens);
  ResetModel(at::kDouble, /*dropout=*/0.2);
  const LossAndGradients expected = RunStep(mixed_batch_, {});
  EXPECT_GT(std::abs(expected.loss - baseline_loss), 1e-4);
  EXPECT_GT(std::abs(expected.loss - RunStep(mixed_batch_, {}, 0, /*dropout_seed=*/2).loss), 1e-4);
  ExpectOnEveryLayout(mixed_batch_, 0, expected, {3});
}

TEST_P(StepTest, FastKernelsAgreeUpToRounding) {
  const LossAndGradients& expected = GetMixedBatchReference(0);
  // Rounding flips a fraction of about epsilon of the ReLU gates or CAMELoT's slot choices, which
  // gives a relative error of about sqrt(epsilon).
  const bool has_discrete_choices =
      model_->spec().memory.kind == "camelot" || model_->memory_spec().computes_attention ||
      model_->spec().memory.kind == "armt" || model_->spec().tuning.kind == TuningKind::kAdapter;
  const double bf16_tolerance = has_discrete_choices ? 2 * std::sqrt(0x1p-7) : 0.08;
  for (const auto& [type, tolerance] :
       {std::pair(at::kFloat, 1e-4), {at::kBFloat16, bf16_tolerance}}) {
    ResetModel(type);
    ExpectNear(RunStep(mixed_batch_, longest_pipeline_), expected, tolerance);
    ResetModel(type, /*dropout=*/0.2);
    ExpectNear(RunStep(mixed_batch_, {world_.size(), 2, true}),
               RunStep(mixed_batch_, longest_pipeline_), 1e-4);
  }
}

// Returns samples with the shapes of `samples` and other tokens.
std::vector<Sample> ReplaceTokens(std::vector<Sample> samples, uint64_t seed) {
  for (Sample& sample : samples) {
    const Sample original = std::exchange(sample, {MakeRandomTokens(seed++, sample.size()), 0});
    for (const TokenRange& range : original.label_ranges()) sample.AddLabelRange(range);
  }
  return samples;
}

TEST_P(StepTest, CapturedCellsAndGatheredGradientsMatchTheReference) {
  if (!IsCapturable()) GTEST_SKIP() << "CAMELoT is never captured";
  policy_ = {.cuda_graphs = CudaGraphLimits(), .gather_capacity = 60};
  for (const int bptt : {0, 3}) {
    // Each layout finds graphs that another one has captured, with other tokens.
    const std::vector<Sample> samples = ReplaceTokens(mixed_batch_, 100 * bptt);
    ExpectOnEveryLayout(samples, bptt, ComputeReference(*model_, samples, bptt), {3});
  }
  EXPECT_GT(world_.AllReduceSum({1.0 * executor_->graph_cache()->capture_count()})[0], 0);
}

TEST_P(StepTest, OmittingTheBackbonesGradientKeepsTheOthers) {
  LossAndGradients expected = GetMixedBatchReference(0);
  std::erase_if(expected.gradients, [](const auto& entry) {
    return GetWeightRole(entry.first) == WeightRole::kBackbone;
  });
  if (expected.gradients.empty()) GTEST_SKIP() << "the memory has no weights";
  for (const bool uses_graphs : {false, true}) {
    if (uses_graphs && IsCapturable()) policy_.cuda_graphs = CudaGraphLimits();
    // These graphs must not serve the next step.
    policy_.omits_backbone_gradient = false;
    RunStep(mixed_batch_, longest_pipeline_);
    policy_.omits_backbone_gradient = true;
    const LossAndGradients actual = RunStep(mixed_batch_, longest_pipeline_);
    ExpectNear(actual, expected, 1e-9);
    for (const WeightSpec& weight : model_->weight_specs()) {
      if (weight.is_frozen || expected.gradients.contains(weight.name)) continue;
      if (weight.is_block_matrix || weight.name.starts_with("tuning.")) {
        EXPECT_FALSE(actual.gradients.at(weight.name).any().item<bool>()) << weight.name;
      }
    }
  }
}

TEST_P(StepTest, CapturedCellsDrawTheMasksOfTheirStep) {
  if (!IsCapturable()) GTEST_SKIP() << "CAMELoT is never captured";
  const bool is_gpu = runtime_->hardware().is_gpu;
  memory_dropout_ = 0.2;
  ResetModel(at::kBFloat16, /*dropout=*/0.2);
  const LossAndGradients eager = RunStep(mixed_batch_, longest_pipeline_);
  policy_.cuda_graphs = CudaGraphLimits();
  const LossAndGradients first_capture = RunStep(mixed_batch_, longest_pipeline_);
  // On a GPU, attention's masks also depend on the padding.
  if (!is_gpu) ExpectNear(first_capture, eager, 1e-4);

  // These graphs are captured with other tokens and seeds, and recompute their activations.
  ResetModel(at::kBFloat16, /*dropout=*/0.2);
  const ParallelLayout recomputing{world_.size(), 2, true};
  for (const uint64_t dropout_seed : {2, 3})
    RunStep(ReplaceTokens(mixed_batch_, 99), recomputing, 0, dropout_seed);
  const int64_t capture_count = executor_->graph_cache()->capture_count();
  ExpectNear(RunStep(mixed_batch_, recomputing), first_capture, 1e-4);
  EXPECT_NE(RunStep(mixed_batch_, recomputing, 0, /*dropout_seed=*/2).loss, first_capture.loss);
  EXPECT_EQ(executor_->graph_cache()->capture_count(), capture_count);
  EXPECT_LE(executor_->graph_cache()->slot_count(), 2);
}

TEST_P(StepTest, CapturedFp8CellsUseUpdatedWeights) {
  if (!IsCapturable() || std::get<1>(GetParam()) != "gpt2_rmt")
    GTEST_SKIP() << "one variant suffices";
  if (runtime_->hardware().is_gpu && GetComputeCapabilityMajor(runtime_->device()) < 9)
    GTEST_SKIP() << "needs fp8";
  // Full segments need no padding, which would enter the scales.
  const std::vector<Sample> samples = MakeBatch({3});
  ResetModel(at::kBFloat16);
  model_->weights().EnableFp8();
  // Both steps use one model: after two separate updates, rounding alone separates the weights.
  const auto compare_with_eager_step = [&] {
    policy_.cuda_graphs = CudaGraphLimits();
    const LossAndGradients captured = RunStep(samples, longest_pipeline_);
    policy_.cuda_graphs.reset();
    const LossAndGradients eager = RunStep(samples, longest_pipeline_);
    ExpectNear(captured, eager, 1e-3);
    return eager.loss;
  };
  const double initial_loss = compare_with_eager_step();
  Optimizer(*model_, {}).Step(/*learning_rate=*/0.05, /*update_count=*/1);
  EXPECT_GT(std::abs(compare_with_eager_step() - initial_loss), 0.01 * initial_loss);
}

TEST_P(StepTest, GraphCacheIsBoundedAndEvictionChangesNoResult) {
  if (world_.size() > 1 || !IsCapturable()) GTEST_SKIP() << "needs one rank and graphs";
  ResetModel(at::kFloat);
  const ParallelLayout layout{1, 7, false};
  policy_.cuda_graphs = {.max_layer_count = 3};  // One graph.
  const LossAndGradients expected = RunStep(mixed_batch_, layout);
  const CudaGraphCache& cache = *executor_->graph_cache();
  const int64_t capture_count = cache.capture_count();
  for (const int segment_count : {2, 5, 1}) {
    RunStep(MakeBatch({segment_count, 1}), layout);
    EXPECT_LE(cache.graph_count(), 1 + segment_count);
  }
  EXPECT_LE(cache.slot_count(), kMaxSegmentCount);
  const int64_t earlier_capture_count = cache.capture_count();
  // A GPU's unfused attention adds with atomics.
  ExpectNear(RunStep(mixed_batch_, layout), expected,
             runtime_->hardware().is_gpu ? 1e-5 : std::numeric_limits<double>::min());
  EXPECT_GE(cache.capture_count() - earlier_capture_count, capture_count - 1);
  executor_->ClearCudaGraphs();
  EXPECT_EQ(executor_->graph_cache(), nullptr);
}

TEST_P(StepTest, BatchedDiagonalsMatchTheReference) {
  const MemoryOptions& memory = model_->spec().memory;
  EXPECT_EQ(SupportsDiagonals(*model_),
            memory.kind == "armt" && !memory.has_window && !memory.layer_indices);
  if (world_.size() > 1 || !SupportsDiagonals(*model_)) GTEST_SKIP() << "needs one rank and ARMT";
  // The second sample begins within the strip, and has labels in only some segments.
  std::vector<Sample> samples = MakeBatch({7, 5});
  MarkTurns(samples[1]);
  samples[0].set_label_count(samples[0].size() - 1);
  const double expected = ComputeReference(*model_, samples, 0).loss *
                          (samples[0].label_count() + samples[1].label_count());
  const MicroBatch micro_batch = MakeAlignedMicroBatch(samples, {0, 1}, kSegmentLength);
  for (const auto& [type, tolerance] :
       {std::pair(at::kDouble, 1e-12), {at::kFloat, 1e-5}, {at::kBFloat16, 0.02}}) {
    ResetModel(type);
    RankWorkload workload = MakeForwardWorkload(samples, micro_batch, 0, 7,
                                                {.segmentation = model_->spec().segmentation(),
                                                 .layer_count = 3,
                                                 .layout = {.strip_length = 7}},
                                                /*preceding_token_count=*/0, /*rank=*/0);
    workload.policy.batches_diagonals = true;
    // Eagerly, then as a warm-up, a capture and a replay.
    for (int run = 0; run < 4; ++run) {
      EXPECT_NEAR(executor_->Run(workload).loss.item<double>(), expected, tolerance * expected);
      workload.policy.cuda_graphs = CudaGraphLimits();
    }
  }
}

TEST(WeightGradQueue, RunsOneGemmForSeveralSmallJobs) {
  const at::Tensor gradient = at::zeros({20, 30}, at::kDouble);
  const at::Tensor out_grad = at::randn({36, 20}, at::kDouble);
  const at::Tensor x = at::randn({36, 30}, at::kDouble);
  const auto make_job = [&](int64_t begin, int64_t end) {
    return DeferredWeightGrad{gradient, out_grad.slice(0, begin, end), x.slice(0, begin, end)};
  };
  const auto expect_rows = [&](int64_t end) {
    EXPECT_TRUE(gradient.allclose(out_grad.slice(0, 0, end).t().mm(x.slice(0, 0, end)))) << end;
  };
  WeightGradQueue queue(/*capacity=*/12);
  queue.Submit({make_job(0, 20)});  // Too large to gather.
  expect_rows(20);
  queue.Submit({make_job(20, 24), make_job(24, 28)});
  expect_rows(20);
  queue.Submit({make_job(28, 30), make_job(30, 34), make_job(34, 36)});
  expect_rows(30);
  const std::vector<DeferredWeightGrad> jobs = queue.TakeGatheredJobs();
  ASSERT_EQ(jobs.size(), 1);
  RunWeightGrad(jobs[0]);
  expect_rows(36);
}

TEST_P(StepTest, ShardedOptimizerMatchesUnsharded) {
  if (world_.size() == 1) GTEST_SKIP() << "needs two ranks";
  for (const OptimizerKind kind : {OptimizerKind::kAdamW, OptimizerKind::kMuon}) {
    const auto run_two_steps = [&](const OptimizerSharding& sharding) {
      ResetModel(at::kDouble);
      Optimizer optimizer(*model_, {.train = {.optimizer = kind}}, sharding);
      for (const int update_count : {1, 2}) {
        RunStep(MakeBatch({2, 1}), {});
        optimizer.Step(0.01, update_count);
      }
      std::vector<at::Tensor> tensors = {model_->weights().flat_all().master};
      optimizer.VisitState([&](const auto& /*name*/, const at::Tensor& tensor) {
        tensors.push_back(tensor.flatten().clone());
      });
      return at::cat(tensors);
    };
    EXPECT_LT(
        ComputeRelativeError(run_two_steps({world_.rank(), world_.size(), &runtime_->transport()}),
                             run_two_steps({})),
        1e-10);
  }
}

TEST(RuntimeOnGpu, InheritsNoSettingOrCachedMemoryFromAnEarlierRuntime) {
  if (!at::hasCUDA()) GTEST_SKIP() << "no CUDA device";
#ifdef BATON_CUDA
  setenv("BATON_SHARE_GPU", "1", /*replace=*/1);
  std::optional<Runtime> runtime;
  runtime.emplace(GetTestWorld(),
                  Config{.device = DeviceKind::kCuda, .train = {.deterministic = true}});
  EXPECT_TRUE(at::globalContext().deterministicAlgorithms());
  const c10::cuda::CUDAStream first_stream = c10::cuda::getCurrentCUDAStream();
  const auto get_reserved_bytes = [index = runtime->device().index()] {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index).reserved_bytes[0].current;
  };
  constexpr int64_t kBytes = 1 << 28;
  at::empty({kBytes}, at::TensorOptions(runtime->device()).dtype(at::kByte));
  const int64_t reserved_bytes = get_reserved_bytes();

  runtime.emplace(GetTestWorld(), Config{.device = DeviceKind::kCuda});
  EXPECT_FALSE(at::globalContext().deterministicAlgorithms());
  EXPECT_TRUE(c10::cuda::getCurrentCUDAStream() == first_stream);
  EXPECT_LE(get_reserved_bytes(), reserved_bytes - kBytes);
#endif
}

INSTANTIATE_TEST_SUITE_P(Devices, StepTest,
                         testing::Combine(testing::Values("cpu", "cuda"),
                                          testing::ValuesIn(ListModelVariants())),
                         [](const auto& info) {
                           return std::get<0>(info.param) + "_" + std::get<1>(info.param);
                         });

}  // namespace
}  // namespace baton::test
