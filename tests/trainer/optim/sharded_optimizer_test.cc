// With sharded weights (ZeRO-3), the optimizer must give the results of the unsharded one.
#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/support/models.h"
#include "tests/support/mpi.h"
#include "tests/trainer/optim/staged_steps.h"
#include "trainer/optim/optimizer.h"
#include "trainer/setup/runtime.h"

namespace baton::test {
namespace {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// Completes each transfer before the next is posted, so that an order that would deadlock with NCCL
// also does with MPI.
class BlockingTransport final : public Transport {
 public:
  explicit BlockingTransport(Transport& transport) : transport_(transport) {}

  RequestId PostSend(const void* data, int64_t size_bytes, int peer_rank, std::any owner) override {
    return Complete(transport_.PostSend(data, size_bytes, peer_rank, std::move(owner)));
  }
  RequestId PostReceive(void* data, int64_t size_bytes, int peer_rank, std::any owner) override {
    return Complete(transport_.PostReceive(data, size_bytes, peer_rank, std::move(owner)));
  }
  void Wait(RequestId request_id) override { transport_.Wait(request_id); }
  void WaitAll() override { transport_.WaitAll(); }
  void AllReduceSum(void* data, int64_t element_count, ElementType type) override {
    transport_.AllReduceSum(data, element_count, type);
  }
  void PostAllReduceSum(void* data, int64_t element_count, ElementType type,
                        std::any /*owner*/) override {
    transport_.AllReduceSum(data, element_count, type);
  }
  void AllGather(void* data, std::span<const int64_t> byte_offsets) override {
    transport_.AllGather(data, byte_offsets);
  }
  RequestId PostAllGather(void* data, int64_t shard_size_bytes, std::any owner) override {
    return Complete(transport_.PostAllGather(data, shard_size_bytes, std::move(owner)));
  }
  RequestId PostReduceScatterSum(void* data, int64_t shard_element_count, ElementType type,
                                 std::any owner) override {
    return Complete(
        transport_.PostReduceScatterSum(data, shard_element_count, type, std::move(owner)));
  }

 private:
  RequestId Complete(RequestId request_id) {
    transport_.Wait(request_id);
    return request_id;
  }

  Transport& transport_;
};

// Returns copies of the weights and then of the state, as a checkpoint would hold them.
NamedTensors TakeSnapshot(const Optimizer& optimizer) {
  NamedTensors tensors;
  const auto append = [&](const std::string& name, const at::Tensor& tensor) {
    tensors.emplace_back(name, tensor.clone());
  };
  optimizer.VisitWeights(append);
  optimizer.VisitState(append);
  return tensors;
}

// A `tolerance` of 0 requires equality.
void ExpectNear(const NamedTensors& actual, const NamedTensors& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const auto& [name, tensor] = actual[i];
    ASSERT_EQ(name, expected[i].first);
    ASSERT_EQ(tensor.sizes(), expected[i].second.sizes()) << name;
    EXPECT_LE(ComputeRelativeError(tensor, expected[i].second), tolerance) << name;
  }
}

void RestoreSnapshot(const NamedTensors& snapshot, Model& model, Optimizer& optimizer) {
  auto entry = snapshot.begin();
  for (const Parameter& weight : model.weights().parameters()) {
    if (weight.grad.defined()) model.weights().SetWeight(weight, (entry++)->second);
  }
  optimizer.LoadState([&](const std::string& name, const at::Tensor& tensor) {
    EXPECT_EQ(name, entry->first);
    tensor.copy_((entry++)->second);
  });
}

// Adds a normal random gradient that depends only on `seed`, as a step's global sum would be.
void AddRandomGradient(const Model& model, uint64_t seed, double stddev) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const Parameter& weight : model.weights().parameters()) {
    if (!weight.grad.defined()) continue;
    const at::Tensor values = at::empty(weight.master.sizes(), at::kDouble)
                                  .normal_(0, stddev, generator)
                                  .to(weight.grad.options());
    if (!weight.sharded_layer) {
      weight.grad.add_(values);
      continue;
    }
    const ShardedLayer& layer = model.weights().sharded_layers()[*weight.sharded_layer];
    const at::Tensor gradient = layer.AllocateGradient();
    gradient.narrow(0, weight.offset, values.numel()).copy_(values.flatten());
    layer.AccumulateGradient(gradient);
  }
}

// The models have three layers, so that Muon's last batch of layers is incomplete on 2 and 4 ranks.
// Shards end inside matrices. With ARMT, the first rank has no part of a layer that AdamW updates,
// and on 3 ranks the last has none that Muon does.
class ShardedWeightsOptimizerTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (world_.size() == 1) GTEST_SKIP() << "needs two ranks";
    if (GetParam() == "cuda" && !at::hasCUDA()) GTEST_SKIP() << "no CUDA device";
    setenv("BATON_SHARE_GPU", "1", /*replace=*/1);
    runtime_.emplace(world_, Config{.device = ParseEnum<DeviceKind>(GetParam())});
    transport_.emplace(runtime_->transport());
  }

  // Creates a sharded and an unsharded model with equal weights, and their optimizers. Without
  // `shards_weights`, only the optimizer is sharded (ZeRO-1).
  void ResetModels(const std::string& variant, OptimizerKind kind, at::ScalarType type,
                   bool shards_weights = true) {
    optimizer_.reset();
    reference_optimizer_.reset();
    reference_model_ = MakeOptimizerTestModel(variant, runtime_->device(), type);
    model_.emplace(
        reference_model_->spec(), runtime_->device(), type, /*is_trainable=*/true,
        shards_weights ? WeightSharding{world_.rank(), world_.size()} : WeightSharding());
    for (const Parameter& weight : model_->weights().parameters()) {
      model_->weights().SetWeight(weight,
                                  reference_model_->weights().FindParameter(weight.name)->master);
    }
    const Config config{.train = {.optimizer = kind, .weight_decay = 0.1, .clip = 2}};
    reference_optimizer_.emplace(*reference_model_, config);
    optimizer_.emplace(*model_, config,
                       OptimizerSharding{world_.rank(), world_.size(), &*transport_});
  }

  // Updates both models from one gradient, which is clipped at an even `update_count`.
  void RunStep(int64_t update_count, double norm_tolerance = 1e-12) {
    const double stddev = update_count % 2 == 0 ? 1 : 1e-3;
    AddRandomGradient(*model_, update_count, stddev);
    AddRandomGradient(*reference_model_, update_count, stddev);
    const double expected_norm = reference_optimizer_->Step(0.01, update_count).item<double>();
    const double norm = optimizer_->Step(0.01, update_count).item<double>();
    EXPECT_EQ(expected_norm > 2, update_count % 2 == 0);
    EXPECT_NEAR(norm, expected_norm, norm_tolerance * expected_norm);
    const std::string bits(reinterpret_cast<const char*>(&norm), sizeof(norm));
    EXPECT_TRUE(world_.Broadcast(bits) == bits);
    ExpectBuffersReadyForNextStep();
  }

  void ExpectBuffersReadyForNextStep() const {
    for (const Parameter* flat :
         {&model_->weights().flat_trainable(), &model_->weights().flat_shards()}) {
      EXPECT_FALSE(flat->grad.any().item<bool>());
      EXPECT_TRUE(flat->compute.equal(flat->master.to(flat->compute.scalar_type())));
    }
  }

  const World& world_ = GetTestWorld();
  std::optional<Runtime> runtime_;
  std::optional<BlockingTransport> transport_;
  std::unique_ptr<Model> reference_model_;
  std::optional<Model> model_;
  std::optional<Optimizer> reference_optimizer_, optimizer_;
};

TEST_P(ShardedWeightsOptimizerTest, MatchesUnsharded) {
  using enum OptimizerKind;
  // In bf16, Muon's directions differ by a few percent, and a step changes a weight by 1.3%.
  for (const auto& [variant, kind, type, tolerance] :
       {std::tuple("gpt2_rmt", kAdamW, at::kDouble, 1e-10),
        std::tuple("gpt2_rmt", kMuon, at::kDouble, 1e-10),
        std::tuple("llama_armt", kAdamW, at::kDouble, 1e-10),
        std::tuple("llama_armt", kMuon, at::kDouble, 1e-10),
        std::tuple("gpt2_armt_adapter", kAdamW, at::kDouble, 1e-10),
        std::tuple("llama_armt", kAdamW, at::kBFloat16, 1e-4),
        std::tuple("llama_armt", kMuon, at::kBFloat16, 3e-3)}) {
    SCOPED_TRACE(testing::Message()
                 << variant << ", " << GetEnumName(kind) << ", " << c10::toString(type));
    ResetModels(variant, kind, type);
    for (const int64_t update_count : {1, 2, 3})
      RunStep(update_count, type == at::kDouble ? 1e-12 : 1e-5);
    ExpectNear(TakeSnapshot(*optimizer_), TakeSnapshot(*reference_optimizer_), tolerance);
  }
}

TEST_P(ShardedWeightsOptimizerTest, MemoryLearningRateAndFrozenBackboneMatchUnsharded) {
  using enum OptimizerKind;
  for (const auto& [variant, kind, type, tolerance] :
       {std::tuple("llama_armt", kAdamW, at::kDouble, 1e-10),
        std::tuple("llama_armt", kMuon, at::kDouble, 1e-10),
        std::tuple("llama_matrices", kAdamW, at::kDouble, 1e-10),
        std::tuple("llama_matrices", kMuon, at::kDouble, 1e-10),
        std::tuple("bert_rmt", kAdamW, at::kBFloat16, 1e-4)}) {
    for (const bool shards_weights : {false, true}) {
      SCOPED_TRACE(testing::Message() << variant << ", " << GetEnumName(kind)
                                      << ", shards_weights=" << shards_weights);
      ResetModels(variant, kind, type, shards_weights);
      for (uint64_t seed = 1; const StepSettings& settings : ListStagedSteps()) {
        AddRandomGradient(*model_, seed, 1);
        AddRandomGradient(*reference_model_, seed++, 1);
        const double expected_norm = reference_optimizer_->Step(settings).item<double>();
        EXPECT_NEAR(optimizer_->Step(settings).item<double>(), expected_norm,
                    tolerance * expected_norm);
        ExpectBuffersReadyForNextStep();
      }
      ExpectNear(TakeSnapshot(*optimizer_), TakeSnapshot(*reference_optimizer_), tolerance);
    }
  }
}

TEST_P(ShardedWeightsOptimizerTest, ResumesOnAnotherRankCountAndResetsState) {
  for (const OptimizerKind kind : {OptimizerKind::kAdamW, OptimizerKind::kMuon}) {
    ResetModels("llama_armt", kind, at::kDouble);
    RunStep(1);
    const NamedTensors from_all_ranks = TakeSnapshot(*optimizer_);
    const NamedTensors from_one_rank = TakeSnapshot(*reference_optimizer_);
    RunStep(2);
    const NamedTensors expected = TakeSnapshot(*reference_optimizer_);

    ResetModels("llama_armt", kind, at::kDouble);
    RestoreSnapshot(from_one_rank, *model_, *optimizer_);
    RestoreSnapshot(from_all_ranks, *reference_model_, *reference_optimizer_);
    ExpectNear(TakeSnapshot(*optimizer_), from_one_rank, 0);
    RunStep(2);
    ExpectNear(TakeSnapshot(*optimizer_), expected, 1e-10);
    ExpectNear(TakeSnapshot(*reference_optimizer_), expected, 1e-10);

    optimizer_->ResetState();
    optimizer_->VisitState([](const std::string& name, const at::Tensor& tensor) {
      EXPECT_FALSE(tensor.any().item<bool>()) << name;
    });
  }
}

TEST_P(ShardedWeightsOptimizerTest, NonFiniteGradientInOneShardSkipsTheUpdateOnAllRanks) {
  for (const auto& [type, non_finite_value] :
       {std::pair(at::kDouble, INFINITY), std::pair(at::kBFloat16, NAN)}) {
    ResetModels("llama_armt", OptimizerKind::kMuon, type);
    RunStep(1, 1e-5);
    const NamedTensors before = TakeSnapshot(*optimizer_);
    AddRandomGradient(*model_, 2, 1);
    if (world_.rank() == 1)
      model_->weights().sharded_layers()[2].shard().grad[7] = non_finite_value;
    EXPECT_FALSE(optimizer_->Step(0.01, 2).isfinite().item<bool>());
    ExpectNear(TakeSnapshot(*optimizer_), before, 0);
    ExpectBuffersReadyForNextStep();
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, ShardedWeightsOptimizerTest, testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace baton::test
