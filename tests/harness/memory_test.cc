#include "tests/harness/memory_test.h"

#include <ATen/CPUGeneratorImpl.h>

#include "base/error.h"
#include "tests/harness/segment_chain.h"
#include "tests/harness/step_runner.h"
#include "trainer/config/defaults.h"
#include "trainer/config/parse.h"
#include "trainer/plan/footprint.h"

namespace baton::test {
namespace {

// Returns the results of one backward pass through RunSegmentChain().
LossAndGradients ComputeChainGradients(Model& model, const std::vector<Sample>& samples, int bptt) {
  model.weights().flat_trainable().grad.zero_();
  const ChainResult chain = RunSegmentChain(model, samples, {.bptt = bptt});
  const at::Tensor objective = chain.ComputeObjective();
  objective.backward();
  LossAndGradients result{chain.loss.item<double>()};
  for (const Parameter& weight : model.weights().parameters()) {
    if (weight.grad.defined()) result.gradients[weight.name] = weight.grad.clone();
  }
  const MemorySpec& spec = model.memory_spec();
  if (spec.has_loss) result.memory_metrics["memory_loss"] = objective.item<double>() - result.loss;
  for (int64_t index = 0; index < std::ssize(spec.metric_names); ++index) {
    const auto sum_column = [&](int64_t column) {
      return chain.statistics.select(1, column).sum().item<double>();
    };
    if (const double count = sum_column(MemoryStatistics::GetCountColumn(index)); count > 0) {
      result.memory_metrics["memory/" + spec.metric_names[index]] =
          sum_column(MemoryStatistics::GetSumColumn(index)) / count;
    }
  }
  return result;
}

class LayoutCheck : public StepRunner {
 public:
  LayoutCheck(const MemoryTestModel& test_model, const std::string& device)
      : test_model_(test_model) {
    runtime_ = &GetRuntime(device);
    // Rounding errors grow in a memory that takes gradient steps or solves linear systems.
    tolerance_ = 1e-9;
    min_gradient_norm_ = 1e-4;
    // Most segments have no label, and the first sample's labels cross a segment boundary.
    const int64_t length = test_model.spec().segment_length;
    samples_ = {{MakeRandomTokens(1, 4 * length + 2), 2},
                {MakeRandomTokens(2, 3 * length + 1), 1},
                {MakeRandomTokens(3, length + 3), length + 2},
                {MakeRandomTokens(4, length), 1}};
  }

  void Run() {
    constexpr int kBptt = 2;
    SetModel(test_model_.MakeModel(runtime_->device()));
    const LossAndGradients expected = ComputeChainGradients(*model_, samples_, /*bptt=*/0);
    ExpectOnEveryLayout(samples_, 0, expected, {1});
    {
      SCOPED_TRACE("with truncated BPTT, a cell for each layer and offloading");
      should_recompute_layers_ = policy_.offloads_inputs = true;
      ExpectOnEveryLayout(samples_, kBptt, ComputeChainGradients(*model_, samples_, kBptt), {3});
      should_recompute_layers_ = policy_.offloads_inputs = false;
    }
    if (world_.size() == 1 && test_model_.config().cuda_graphs.value_or(true) &&
        ComputeFootprint(model_->spec(), Precision::kFp64).is_capturable) {
      SCOPED_TRACE("with CUDA graphs and gathered weight gradients");
      policy_ = {.cuda_graphs = CudaGraphLimits(), .gather_capacity = 60};
      ExpectOnEveryLayout(samples_, 0, expected, {4});
    }
    if (world_.size() > 1 && model_->spec().tuning.kind == TuningKind::kFull) {
      SCOPED_TRACE("with sharded weights");
      SetModel(test_model_.MakeModel(runtime_->device(), {world_.rank(), world_.size()}));
      ExpectOnEveryLayout(samples_, 0, expected, {3});
    }
  }

 private:
  const MemoryTestModel& test_model_;
  std::vector<Sample> samples_;
};

}  // namespace

MemoryTestModel::MemoryTestModel(const std::vector<std::string>& overrides) {
  constexpr int64_t kPositionCount = 256;
  config_.model.shape = {
      .layer_count = 3, .hidden_size = 32, .head_count = 4, .intermediate_size = 40};
  config_.model.segment = kSegmentLength;
  config_.model.memory.token_count = 2;
  ApplyOverrides(config_, overrides);
  ResolveDependentDefaults(config_);
  const std::string family = config_.model.arch.value_or("llama");
  BackboneShape shape = config_.model.shape;
  shape.vocab_size = kVocabSize;
  if (family == "llama" && !shape.kv_head_count && shape.head_count == 4) shape.kv_head_count = 2;
  spec_ = {MakeArchitecture(family, shape, kPositionCount), config_.model.memory,
           config_.segment_length(), config_.model.tuning};
  if (spec_.backbone.is_encoder)
    throw UserError("BATON_TEST_MEMORY needs a decoder, but model.arch is {}", family);
  // With a tied head, random weights would decode the last token again and again.
  spec_.backbone.has_tied_head = false;
}

std::unique_ptr<Model> MemoryTestModel::MakeModel(at::Device device,
                                                  WeightSharding sharding) const {
  auto model = std::make_unique<Model>(spec_, device, at::kDouble, /*is_trainable=*/true, sharding);
  const at::Generator generator = at::detail::createCPUGenerator(1);
  for (const WeightSpec& spec : model->weight_specs()) {
    const double mean = spec.init == WeightSpec::Init::kOnes ? 1 : 0;
    model->weights().SetWeight(*model->weights().FindParameter(spec.name),
                               at::empty(spec.shape, at::kDouble).normal_(mean, 0.15, generator));
  }
  return model;
}

void CheckEveryLayout(const MemoryTestModel& test_model) {
  LayoutCheck(test_model, "cpu").Run();
  // Ranks that share a GPU are slow.
  if (!at::hasCUDA() || GetTestWorld().size() > 1) return;
  SCOPED_TRACE("on the GPU");
  LayoutCheck(test_model, "cuda").Run();
}

}  // namespace baton::test
