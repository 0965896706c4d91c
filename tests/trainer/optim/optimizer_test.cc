#include "trainer/optim/optimizer.h"

#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>
#include <torch/optim/adamw.h>

#include <list>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/models.h"
#include "tests/trainer/optim/staged_steps.h"
#include "trainer/optim/muon.h"
#include "trainer/optim/weight_ranges.h"

namespace baton::test {
namespace {

// Sets random gradients whose global norm is `norm`.
void SetGradients(const Model& model, uint64_t seed, double norm) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const Parameter& weight : model.weights().parameters()) {
    if (weight.grad.defined()) weight.grad.normal_(0, 1, generator);
  }
  const at::Tensor& flat = model.weights().flat_trainable().grad;
  flat.mul_(norm / flat.norm());
}

TEST(Optimizer, AdamWWithClippingMatchesLibTorch) {
  const auto model = MakeSmallModel("gpt2_rmt");
  const Parameter& flat = model->weights().flat_trainable();
  Optimizer optimizer(*model, {.train = {.weight_decay = 0.1, .beta2 = 0.95, .clip = 2}});
  const at::Tensor reference_weights = flat.master.detach().clone().requires_grad_();
  torch::optim::AdamW reference(
      {reference_weights}, torch::optim::AdamWOptions(0.01).betas({0.9, 0.95}).weight_decay(0.1));
  for (int64_t update_count = 1; const double norm : {0.5, 30.0, 1.0, 4.0}) {
    SetGradients(*model, update_count, norm);
    reference_weights.mutable_grad() = flat.grad * std::min(1.0, 2 / (norm + 1e-6));
    reference.step();
    EXPECT_NEAR(optimizer.Step(0.01, update_count++).item<double>(), norm, 1e-12);
    EXPECT_LT(ComputeRelativeError(flat.master, reference_weights), 1e-13);
  }
}

// Adds `grad` to `momentum`, and returns Muon's update for a learning rate of 1 without weight
// decay. Newton-Schulz steps are a polynomial in the singular values, so an SVD gives their result.
at::Tensor ComputeMuonReference(const at::Tensor& grad, const at::Tensor& momentum) {
  momentum.mul_(0.95).add_(grad);
  auto [u, s, vh] = at::linalg_svd(grad + 0.95 * momentum, /*full_matrices=*/false);
  s /= s.norm();
  for (int i = 0; i < 5; ++i) s = 3.4445 * s - 4.7750 * s.pow(3) + 2.0315 * s.pow(5);
  return 0.2 * std::sqrt(std::ranges::max(grad.sizes())) * (u * s).mm(vh);
}

TEST(Optimizer, MuonMatchesAnSvdReference) {
  const auto model = MakeSmallModel("llama_rmt");
  Optimizer optimizer(
      *model, {.train = {.optimizer = OptimizerKind::kMuon, .weight_decay = 0.1, .clip = 0}});
  for (const char* name : {"layers.1.qkv.weight", "layers.2.mlp_out.weight"}) {
    const Parameter& weight = *model->weights().FindParameter(name);
    optimizer.ResetState();
    const at::Tensor momentum = at::zeros_like(weight.grad);
    for (const int64_t update_count : {1, 2, 3}) {
      SetGradients(*model, update_count, 50);
      const at::Tensor update = ComputeMuonReference(weight.grad, momentum);
      const at::Tensor before = weight.master.detach().clone();
      optimizer.Step(0.01, update_count);
      EXPECT_LT(ComputeRelativeError((before - weight.master) / 0.01, update + 0.1 * before), 1e-6);
    }
  }
  std::set<std::string> names;
  optimizer.VisitState(
      [&](const std::string& name, const at::Tensor& /*tensor*/) { names.insert(name); });
  EXPECT_TRUE(names.contains("tokens.weight/second_moment"));
  EXPECT_FALSE(names.contains("layers.0.qkv.weight/second_moment"));
}

// One weight with its own optimizer, which counts its own updates. Weight decay is 0.1.
struct ReferenceWeight {
  ReferenceWeight(const Parameter& weight, bool uses_muon)
      : weight(weight),
        values(weight.master.detach().clone()),
        momentum(uses_muon ? at::zeros_like(values) : at::Tensor()),
        learning_rate(weight.name.starts_with("memory.") ? kMemoryLearningRate
                      : weight.name.contains("pooler") || weight.name.contains("classifier")
                          ? kHeadLearningRate
                          : kBackboneLearningRate),
        adamw({values}, torch::optim::AdamWOptions(learning_rate).weight_decay(0.1)) {}

  bool IsFrozen(const StepSettings& settings) const {
    return !settings.backbone && learning_rate == kBackboneLearningRate;
  }

  void ApplyGradient(const at::Tensor& grad) {
    if (momentum.defined()) {
      values -= learning_rate * (ComputeMuonReference(grad, momentum) + 0.1 * values);
    } else {
      values.mutable_grad() = grad;
      adamw.step();
    }
  }

  const Parameter& weight;
  at::Tensor values, momentum;
  double learning_rate;
  torch::optim::AdamW adamw;
};

TEST(Optimizer, MemoryLearningRateAndFrozenBackboneMatchLibTorch) {
  using enum OptimizerKind;
  for (const auto& [variant, kind] : {std::pair("llama_armt", kAdamW),
                                      {"llama_armt", kMuon},
                                      {"llama_matrices", kAdamW},
                                      {"llama_matrices", kMuon},
                                      {"llama_gated_lora", kAdamW},
                                      {"gpt2_armt_adapter", kAdamW},
                                      {"bert_rmt", kAdamW}}) {
    SCOPED_TRACE(testing::Message() << variant << ", " << GetEnumName(kind));
    const auto model = MakeOptimizerTestModel(variant, at::kCPU, at::kDouble);
    Optimizer optimizer(*model, {.train = {.optimizer = kind, .weight_decay = 0.1, .clip = 2}});
    std::list<ReferenceWeight> references;
    for (const WeightSpec& spec : model->weight_specs()) {
      if (spec.is_frozen) continue;
      references.emplace_back(*model->weights().FindParameter(spec.name),
                              kind == kMuon && spec.is_block_matrix);
    }
    for (uint64_t seed = 1; const StepSettings& settings : ListStagedSteps()) {
      SetGradients(*model, seed++, 500);
      double square_sum = 0;
      std::vector<std::pair<at::Tensor, at::Tensor>> frozen_weights;  // Each with a copy.
      for (const ReferenceWeight& reference : references) {
        const Parameter& weight = reference.weight;
        if (reference.IsFrozen(settings)) {
          weight.grad.fill_(NAN);
          frozen_weights.emplace_back(weight.master, weight.master.detach().clone());
        } else {
          square_sum += weight.grad.square().sum().item<double>();
        }
      }
      const double norm = std::sqrt(square_sum);
      ASSERT_GT(norm, 2);
      for (ReferenceWeight& reference : references) {
        if (!reference.IsFrozen(settings))
          reference.ApplyGradient(reference.weight.grad * 2 / (norm + 1e-6));
      }
      EXPECT_NEAR(optimizer.Step(settings).item<double>(), norm, 1e-12 * norm);
      EXPECT_FALSE(model->weights().flat_trainable().grad.any().item<bool>());
      for (const auto& [actual, expected] : frozen_weights) EXPECT_TRUE(actual.equal(expected));
      for (const ReferenceWeight& reference : references) {
        EXPECT_LT(ComputeRelativeError(reference.weight.master, reference.values),
                  reference.momentum.defined() ? 1e-6 : 1e-13)
            << reference.weight.name;
      }
    }
  }
}

// A kernel's rounding may depend on where its range begins and ends.
TEST(WeightRanges, UniformSettingsLeaveAShardInOnePart) {
  const auto model = MakeSmallModel("bert_rmt");
  const ParameterStore& weights = model->weights();
  const Parameter shard =
      weights.flat_trainable().SliceRows(64, weights.flat_trainable().master.numel() - 64);
  const std::vector<ShardPart> parts =
      SplitShard(shard, weights.parameters(), StepSettings::MakeUniform({0.01, 1}));
  ASSERT_EQ(parts.size(), 1);
  EXPECT_EQ(std::pair(parts[0].begin, parts[0].count), std::pair(int64_t{0}, shard.master.numel()));
  EXPECT_EQ(CountLeadingBackboneElements(weights), weights.FindParameter("pooler.weight")->offset);
}

TEST(WeightRanges, IdentifiesTheBackbonesWeightGradientsInEveryBuffer) {
  for (const WeightSharding sharding : {WeightSharding(), WeightSharding{1, 2}}) {
    const auto model = MakeSmallModel("llama_armt", at::kCPU, at::kDouble, sharding);
    for (const Parameter& weight : model->weights().parameters()) {
      // The last row, as a slice of a fused projection would give.
      EXPECT_EQ(IsBackboneWeightGrad({weight.grad.slice(0, -1)}, model->weights()),
                !weight.name.starts_with("memory."))
          << weight.name;
    }
  }
}

// The limits give batches of one matrix, and for three equal matrices of two and one.
TEST(Optimizer, MuonDoesNotDependOnTheBatchSize) {
  const auto run_two_steps = [](int64_t max_batch_element_count) {
    const auto model = MakeSmallModel("llama_rmt");
    const Parameter& flat = model->weights().flat_trainable();
    const size_t matrix_count =
        std::ranges::count(model->weight_specs(), true, &WeightSpec::is_block_matrix);
    Muon muon(std::span(model->weights().parameters()).first(matrix_count),
              {0, flat.master.numel()},
              /*weight_decay=*/0.1, max_batch_element_count);
    for (const int64_t update_count : {1, 2}) {
      SetGradients(*model, update_count, 50);
      muon.UpdateWeights(at::ones({}, at::kDouble),
                         StepSettings::MakeUniform({0.01, update_count}));
    }
    return flat.master.detach();
  };
  const at::Tensor expected = run_two_steps(kMaxMuonBatchElementCount);
  for (const int64_t max_batch_element_count : {1, 2 * 32 * 32})
    EXPECT_LT(ComputeRelativeError(run_two_steps(max_batch_element_count), expected), 1e-12);
}

TEST(Optimizer, VisitsTheTrainableMasterWeightsInTheModelsOrder) {
  const auto model = MakeSmallModel("gpt2_armt_adapter", at::kCPU, at::kBFloat16);
  auto weight = model->weights().parameters().begin();
  Optimizer(*model, {}).VisitWeights([&](const std::string& name, const at::Tensor& tensor) {
    EXPECT_EQ(name, weight->name);
    EXPECT_TRUE(weight->grad.defined() && tensor.equal(weight->master)) << name;
    ++weight;
  });
  EXPECT_FALSE(weight->grad.defined()) << weight->name << " was not visited";
}

TEST(Optimizer, NonFiniteGradientLeavesWeightsAndStateUnchanged) {
  for (const at::ScalarType type : {at::kDouble, at::kFloat, at::kBFloat16}) {
    for (const float non_finite_value : {NAN, INFINITY}) {
      const auto model = MakeSmallModel("gpt2_rmt", at::kCPU, type);
      const Parameter& flat = model->weights().flat_trainable();
      Optimizer optimizer(*model, {.train = {.optimizer = OptimizerKind::kMuon}});
      const auto snapshot_weights_and_state = [&] {
        std::vector<at::Tensor> tensors = {flat.master, flat.compute};
        optimizer.VisitState([&](const auto& /*name*/, const at::Tensor& tensor) {
          tensors.push_back(tensor.flatten().clone());
        });
        return at::cat(tensors).detach();
      };
      SetGradients(*model, 1, 1);
      optimizer.Step(0.01, 1);
      const at::Tensor before = snapshot_weights_and_state();
      SetGradients(*model, 2, 1);
      flat.grad[7] = non_finite_value;
      EXPECT_FALSE(optimizer.Step(0.01, 2).isfinite().item<bool>());
      EXPECT_FALSE(flat.grad.any().item<bool>());
      EXPECT_TRUE(snapshot_weights_and_state().equal(before));
    }
  }
}

TEST(Optimizer, StateRoundTripsWithoutModifyingTheGradient) {
  const auto model = MakeSmallModel("gpt2_rmt");
  const Config config{.train = {.optimizer = OptimizerKind::kMuon}};
  Optimizer optimizer(*model, config);
  SetGradients(*model, 1, 1);
  optimizer.Step(0.01, 1);
  SetGradients(*model, 2, 1);
  const at::Tensor& gradient = model->weights().flat_trainable().grad;
  const at::Tensor expected_gradient = gradient.clone();

  std::map<std::string, at::Tensor> state;
  std::vector<std::string> state_order;
  optimizer.VisitState([&](const std::string& name, const at::Tensor& tensor) {
    state[name] = tensor.clone();
    const std::string state_name = name.substr(name.find('/') + 1);
    if (state_order.empty() || state_order.back() != state_name) state_order.push_back(state_name);
  });
  EXPECT_EQ(state_order, (std::vector<std::string>{"momentum", "first_moment", "second_moment"}));

  Optimizer restored(*model, config);
  restored.LoadState(
      [&](const std::string& name, const at::Tensor& tensor) { tensor.copy_(state.at(name)); });
  restored.VisitState([&](const std::string& name, const at::Tensor& tensor) {
    EXPECT_TRUE(tensor.any().item<bool>() && tensor.equal(state.at(name))) << name;
  });
  EXPECT_TRUE(gradient.equal(expected_gradient));
}

}  // namespace
}  // namespace baton::test
