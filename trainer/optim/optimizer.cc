#include "trainer/optim/optimizer.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <optional>

#include "base/logging.h"
#include "trainer/optim/adamw.h"
#include "trainer/optim/collectives.h"
#include "trainer/optim/gradient_clipping.h"
#include "trainer/optim/muon.h"
#include "trainer/optim/sharded_muon.h"
#include "trainer/optim/weight_ranges.h"

namespace baton {
namespace {

// The model orders its weights as: the blocks' matrices, other trainable weights, frozen weights.
size_t CountMuonMatrices(const Model& model, const Config& config) {
  if (config.train.optimizer != OptimizerKind::kMuon) return 0;
  size_t matrix_count = 0;
  while (model.weight_specs()[matrix_count].is_block_matrix) ++matrix_count;
  return matrix_count;
}

}  // namespace

Optimizer::Optimizer(const Model& model, const Config& config, const OptimizerSharding& sharding)
    : weights_(model.weights()),
      trainable_(
          std::span(weights_.parameters())
              .first(std::ranges::count(model.weight_specs(), false, &WeightSpec::is_frozen))),
      sharding_(sharding),
      max_gradient_norm_(config.train.clip) {
  for (const ShardedLayer& layer : weights_.sharded_layers()) {
    const ShardBounds& bounds =
        layer_bounds_.emplace_back(GetLayerBounds(layer, sharding.world_size));
    CHECK(bounds.back() == layer.complete().master.numel() &&
          bounds[sharding.rank] == layer.shard().offset)
        << "the weights are not sharded as for rank " << sharding.rank << " of "
        << sharding.world_size;
  }

  const std::span<const Parameter> matrices = trainable_.first(CountMuonMatrices(model, config));
  const double weight_decay = config.train.weight_decay;
  if (!matrices.empty() && weights_.is_sharded()) {
    groups_.push_back({matrices, SplitElements(0, 0, sharding.world_size),
                       std::make_unique<ShardedMuon>(weights_, matrices, sharding, weight_decay)});
  } else if (!matrices.empty()) {
    const ShardBounds bounds = SplitWholeParameters(matrices, sharding.world_size);
    groups_.push_back(
        {matrices, bounds,
         std::make_unique<Muon>(matrices, GetShardRange(bounds, sharding.rank), weight_decay)});
  }

  // AdamW updates what follows Muon's matrices in each buffer.
  const Parameter& flat = weights_.flat_trainable();
  const ShardBounds bounds =
      SplitElements(GetEndOffset(matrices, std::nullopt), flat.grad.numel(), sharding.world_size);
  const auto [begin, end] = GetShardRange(bounds, sharding.rank);
  std::vector<Parameter> shards = {flat.SliceRows(begin, end - begin)};
  for (int64_t layer = 0; layer < std::ssize(layer_bounds_); ++layer) {
    shards.push_back(SliceLayerShard(weights_, layer,
                                     {GetEndOffset(matrices, layer), layer_bounds_[layer].back()}));
  }
  const AdamWOptions options{
      .beta1 = config.train.beta1, .beta2 = config.train.beta2, .weight_decay = weight_decay};
  groups_.push_back({trainable_.subspan(matrices.size()), bounds,
                     std::make_unique<AdamW>(trainable_, shards, options)});
}

at::Tensor Optimizer::Step(const StepSettings& settings) {
  const at::NoGradGuard no_grad;
  if (!settings.backbone) ZeroFrozenGradients(settings);
  at::Tensor gradient_norm = ComputeGlobalGradientNorm();
  const at::Tensor grad_scale = ComputeClipScale(gradient_norm, max_gradient_norm_);
  for (ParameterGroup& group : groups_) group.rule->UpdateWeights(grad_scale, settings);

  if (sharding_.is_sharded()) {
    // The rules have zeroed the gradient and refreshed the compute copies only in their shards.
    const int64_t begin = settings.backbone ? 0 : CountLeadingBackboneElements(weights_);
    const Parameter& trainable = weights_.flat_trainable();
    const Parameter flat = trainable.SliceRows(begin, trainable.master.numel() - begin);
    flat.grad.zero_();
    for (const ParameterGroup& group : groups_)
      AllGatherShards(sharding_, group.shard_bounds, flat.master, begin);
    if (flat.compute.scalar_type() == at::kBFloat16) flat.compute.copy_(flat.master);
  }
  return gradient_norm;
}

void Optimizer::ZeroFrozenGradients(const StepSettings& settings) const {
  std::vector<Parameter> buffers = {weights_.flat_trainable()};
  for (int64_t layer = 0; layer < std::ssize(layer_bounds_); ++layer)
    buffers.push_back(SliceLayerShard(weights_, layer, {0, layer_bounds_[layer].back()}));
  for (const Parameter& buffer : buffers) {
    for (const ShardPart& part : SplitShard(buffer, trainable_, settings)) {
      if (!part.settings) buffer.grad.narrow(0, part.begin, part.count).zero_();
    }
  }
}

at::Tensor Optimizer::ComputeGlobalGradientNorm() const {
  const at::Tensor& replicated_grad = weights_.flat_trainable().grad;
  if (!weights_.is_sharded()) return ComputeGradientNorm(replicated_grad);
  // Each element counts on one rank, so the all-reduce gives every rank the same bits.
  const auto [begin, end] = GetShardRange(
      SplitElements(0, replicated_grad.numel(), sharding_.world_size), sharding_.rank);
  const at::Tensor norms = at::stack({ComputeGradientNorm(replicated_grad.slice(0, begin, end)),
                                      ComputeGradientNorm(weights_.flat_shards().grad)});
  const at::Tensor square_sum = norms.to(at::kDouble).square().sum();
  AllReduceSum(*sharding_.transport, square_sum);
  return square_sum.sqrt().to(replicated_grad.scalar_type());
}

void Optimizer::VisitWeights(const StateVisitor& visit) const {
  for (const ParameterGroup& group : groups_) {
    for (const Parameter& weight : group.weights) {
      if (!weight.sharded_layer) {
        visit(weight.name, weight.master.detach());
        continue;
      }
      const int64_t layer = *weight.sharded_layer;
      const Parameter& shard = weights_.sharded_layers()[layer].shard();
      const BufferSlice slice{layer, shard.offset, shard.master.detach()};
      visit(weight.name,
            DistributedTensor(weight, {&slice, 1}, layer_bounds_[layer], sharding_).GatherValues());
    }
  }
}

void Optimizer::ResetState() {
  for (const ParameterGroup& group : groups_) {
    for (const StateTensor& state : group.rule->ListStateTensors()) {
      for (const BufferSlice& slice : state.slices) slice.values.zero_();
    }
  }
}

// Sharded state is gathered one weight at a time, in memory that activations use during a step.
void Optimizer::VisitState(const StateVisitor& visit) const {
  ForEachState([&](const std::string& name, const DistributedTensor& state) {
    visit(name, state.GatherValues());
  });
}

void Optimizer::LoadState(const StateVisitor& fill) {
  ForEachState([&](const std::string& name, const DistributedTensor& state) {
    state.AssignValues([&](const at::Tensor& complete) { fill(name, complete); });
  });
}

void Optimizer::ForEachState(
    const std::function<void(const std::string&, const DistributedTensor&)>& access) const {
  for (const ParameterGroup& group : groups_) {
    for (const StateTensor& state : group.rule->ListStateTensors()) {
      for (const Parameter& weight : group.weights) {
        const ShardBounds& bounds =
            weight.sharded_layer ? layer_bounds_[*weight.sharded_layer] : group.shard_bounds;
        access(weight.name + "/" + state.name, {weight, state.slices, bounds, sharding_});
      }
    }
  }
}

}  // namespace baton
