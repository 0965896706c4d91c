// For the i-th hooked layer, state[2i] is the matrix and state[2i + 1] the key sum of
// ops/associative_memory.h. Both start at zero, so the first segment's reads add nothing.
#include "model/memories/armt.h"

#include <cmath>

#include "kernels/raw/associative_memory_args.h"
#include "model/hooks/layer_ops.h"

namespace baton {
namespace {

MemorySpec MakeSpec(const MemoryOptions& options, const Architecture& backbone) {
  using enum WeightSpec::Init;
  const int64_t hidden_size = backbone.hidden_size;
  const int64_t sink_count = options.sink_count.value();
  MemorySpec spec{
      .token_counts = {.prefix = sink_count, .suffix = options.token_count},
      .weights = {{kMemoryTokensName, {options.token_count, hidden_size}, kLikeTokenEmbeddings}},
      .has_layer_hooks = true,
      .has_fused_layer_hooks = true,
      .hooked_layers = options.ResolveLayers(backbone.layer_count)};
  const double layer_fraction = spec.GetHookedFraction(backbone.layer_count);
  const double stddev = 1 / std::sqrt(3.0 * hidden_size);  // That of torch.nn.Linear.
  const int64_t feature_count = raw::kDpfpExpansion * options.key_dim;
  // The read saves its input, its features, and the query in fp32. The write has few rows.
  spec.saved_elements_per_row =
      layer_fraction * (hidden_size + feature_count + 2 * options.key_dim);
  spec.multiply_adds_per_row = layer_fraction * hidden_size * (options.key_dim + feature_count);
  for (const int64_t layer : spec.hooked_layers) {
    const auto declare_matrix = [&](const char* name, int64_t row_count, WeightSpec::Init init) {
      spec.weights.push_back({.name = FormatLayerWeightName(layer, name),
                              .shape = {row_count, hidden_size},
                              .init = init,
                              .stddev = stddev,
                              .layer = layer});
    };
    declare_matrix("query.weight", options.key_dim, kNormal);
    declare_matrix("key.weight", options.key_dim, kNormal);
    declare_matrix("value.weight", hidden_size, kZeros);
    declare_matrix("gate.weight", 1, kNormal);
    spec.weights.push_back({FormatLayerWeightName(layer, "gate.bias"), {1}});
    spec.states.push_back({{feature_count, hidden_size}, layer, layer});
    spec.states.push_back({{1, feature_count}, layer, layer});
  }
  if (sink_count > 0)
    spec.weights.push_back({Armt::kSinkName, {sink_count, hidden_size}, kLikeTokenEmbeddings});
  return spec;
}

AssociativeState GetLayerState(const MemoryState& state, size_t hooked_index) {
  return {state[2 * hooked_index], state[2 * hooked_index + 1]};
}

void SetLayerState(MemoryState& state, size_t hooked_index, const AssociativeState& layer_state) {
  state[2 * hooked_index] = layer_state.matrix;
  state[2 * hooked_index + 1] = layer_state.key_sum;
}

}  // namespace

std::vector<MemoryKey> Armt::DeclareKeys() {
  return {{"correction", true,
           "ARMT adds to its key sum only the fraction of a key that the sum doesn't contain yet."},
          {"denominator", true,
           "ARMT divides what it retrieves by the product of the features and its key sum."}};
}

Armt::Armt(const MemoryOptions& options, const Architecture& backbone)
    : Memory(MakeSpec(options, backbone)),
      layer_weights_(spec().hooked_layers.size(),
                     {.options = {.normalizes_features = options.normalizes_features,
                                  .has_correction = options.GetValue<bool>("correction"),
                                  .has_denominator = options.GetValue<bool>("denominator")}}),
      is_in_every_layer_(std::ssize(layer_weights_) == backbone.layer_count) {}

void Armt::BindWeights(const ParameterStore& weights) {
  Memory::BindWeights(weights);
  for (const int64_t layer : spec().hooked_layers) {
    AssociativeMemoryWeights& bound = layer_weights_[FindHookedIndex(layer)];
    bound.query = GetWeight(FormatLayerWeightName(layer, "query.weight"));
    bound.key = GetWeight(FormatLayerWeightName(layer, "key.weight"));
    bound.value = GetWeight(FormatLayerWeightName(layer, "value.weight"));
    bound.gate = GetWeight(FormatLayerWeightName(layer, "gate.weight"));
    bound.gate_bias = GetWeight(FormatLayerWeightName(layer, "gate.bias"));
  }
}

MemoryTokens Armt::BeforeSegment(const MemoryState& /*state*/, int64_t batch_size) const {
  return {.prefix =
              spec().token_counts.prefix > 0 ? ExpandToBatch(batch_size, kSinkName) : at::Tensor(),
          .suffix = ExpandToBatch(batch_size, kMemoryTokensName)};
}

at::Tensor Armt::ReadLayerState(int64_t layer, const at::Tensor& x, MemoryState& state,
                                const WeightGradSink* weight_grad_sink) const {
  const size_t index = FindHookedIndex(layer);
  const AssociativeReadResult result = ReadAssociativeMemory(
      x, layer_weights_[index], GetLayerState(state, index), weight_grad_sink);
  SetLayerState(state, index, result.state);
  return result.values;
}

void Armt::WriteLayerState(int64_t layer, const at::Tensor& suffix_output, const MemoryState& state,
                           MemoryState& next_state, const WeightGradSink* weight_grad_sink) const {
  const size_t index = FindHookedIndex(layer);
  SetLayerState(next_state, index,
                WriteAssociativeMemory(suffix_output, layer_weights_[index],
                                       GetLayerState(state, index), weight_grad_sink));
}

std::unique_ptr<Memory> Armt::StackLayers(LayerRange layers) const {
  // A stack of blocks has a plain causal mask.
  if (!is_in_every_layer_ || spec().token_counts.is_bidirectional) return nullptr;
  using Weights = AssociativeMemoryWeights;
  Weights stacked{.options = layer_weights_[0].options};
  for (const auto member :
       {&Weights::query, &Weights::key, &Weights::value, &Weights::gate, &Weights::gate_bias}) {
    std::vector<const Parameter*> parameters;
    for (int64_t layer = layers.begin; layer < layers.end; ++layer) {
      parameters.push_back(&(layer_weights_[layer].*member));
    }
    stacked.*member = StackParameters(parameters);
  }
  return std::make_unique<Armt>(Armt(stacked));
}

}  // namespace baton
