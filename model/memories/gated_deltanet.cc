#include "model/memories/gated_deltanet.h"

#include <cmath>

#include "kernels/ops/add_norm.h"
#include "kernels/ops/delta_rule.h"
#include "model/hooks/layer_ops.h"

namespace baton {
namespace {

enum StateIndex { kMatrices, kConvolutionRows, kStatesPerLayer };

// The logarithms of the first and the last head's initial decay per row. The slowest keeps its
// content for 8,000 rows, so that early training has a gradient across many segments.
constexpr double kSlowestLogRate = -9, kFastestLogRate = -4;

// The last layer and every second one before it.
std::vector<int64_t> ListDefaultLayers(int64_t layer_count) {
  std::vector<int64_t> layers;
  for (int64_t layer = (layer_count - 1) % 2; layer < layer_count; layer += 2)
    layers.push_back(layer);
  return layers;
}

// Sets the planner's cost estimates.
void EstimateCosts(const Architecture& backbone, MemorySpec& spec) {
  const double head_dim = backbone.head_dim, hidden_size = backbone.hidden_size;
  const double head_count = backbone.head_count, kv_head_count = backbone.kv_head_count;
  const double chunk_size = ChooseDeltaRuleChunkSize(1024, backbone.head_dim);
  const double layer_fraction = spec.GetHookedFraction(backbone.layer_count);
  spec.saved_elements_per_row =
      layer_fraction *
      (head_count * (9 * head_dim + chunk_size) +
       kv_head_count * (12 * head_dim + 6 * chunk_size + 2 * head_dim * head_dim / chunk_size));
  const double inverse_gemm_count = 2 * std::ceil(std::log2(chunk_size) - 1);
  spec.multiply_adds_per_row =
      layer_fraction * (head_count * head_dim * (hidden_size + head_dim + 2 * chunk_size) +
                        kv_head_count * (head_dim * (2 * head_dim + 3 * chunk_size) +
                                         (inverse_gemm_count + 1) * chunk_size * chunk_size));
}

MemorySpec MakeSpec(const MemoryOptions& options, const Architecture& backbone) {
  using enum WeightSpec::Init;
  const int64_t head_dim = backbone.head_dim, kv_head_count = backbone.kv_head_count;
  const int64_t channel_count = (backbone.head_count + 2 * kv_head_count) * head_dim;
  const int64_t conv_width = options.GetValue<int64_t>("conv_width");
  MemorySpec spec{.has_layer_hooks = true,
                  .hooked_layers = options.ResolveLayers(backbone.layer_count,
                                                         ListDefaultLayers(backbone.layer_count)),
                  .mixes_tokens = true};
  for (const int64_t layer : spec.hooked_layers) {
    spec.weights.append_range(std::vector<WeightSpec>{
        {FormatLayerWeightName(layer, "deltanet.conv.weight"),
         {conv_width, channel_count},
         kNormal,
         0.1},
        MakeProjectionSpec(layer, "deltanet.gates.weight", 2 * kv_head_count, backbone.hidden_size),
        {FormatLayerWeightName(layer, "deltanet.gates.bias"), {2 * kv_head_count}},
        {FormatLayerWeightName(layer, "deltanet.log_decay_scale"), {kv_head_count}},
        {FormatLayerWeightName(layer, "deltanet.norm.weight"), {head_dim}, kOnes},
        MakeProjectionSpec(layer, "deltanet.output_gate.weight", backbone.head_count * head_dim,
                           backbone.hidden_size)});
    spec.states.push_back({{kv_head_count, head_dim, head_dim}, layer, layer});
    spec.states.push_back({{conv_width - 1, channel_count}, layer, layer});
  }
  EstimateCosts(backbone, spec);
  return spec;
}

// Returns the convolution's input, [batch_size, row_count, channel_count]. Adding each query's key
// to it is a reparameterization of W_q, with which they start out correlated.
at::Tensor ConcatenateChannels(const TokenMixerInputs& inputs) {
  const at::Tensor q = inputs.q.unflatten(2, {inputs.k.size(2), -1}) + inputs.k.unsqueeze(3);
  return at::cat({q.flatten(2), inputs.k.flatten(2), inputs.v.flatten(2)}, 2);
}

// Returns the fixed term of the convolution's `weight`. It selects the previous row for keys, and
// the current one for queries and values. So an untrained head already recalls what followed a
// similar row, which shortens the plateau of retrieval tasks.
at::Tensor MakeFixedTaps(const at::Tensor& weight, int64_t query_size, int64_t key_size) {
  at::Tensor taps = at::zeros_like(weight);
  taps.select(0, -1).fill_(1).narrow(0, query_size, key_size).zero_();
  taps.select(0, -2).narrow(0, query_size, key_size).fill_(1);
  return taps;
}

// `rows` is [batch_size, conv_width - 1 + row_count, channel_count], and `weight` is [conv_width,
// channel_count]. Returns [batch_size, row_count, channel_count].
at::Tensor ApplyCausalConvolution(const at::Tensor& rows, const at::Tensor& weight) {
  const int64_t row_count = rows.size(1) - weight.size(0) + 1;
  const std::vector<at::Tensor> taps = weight.unbind();
  at::Tensor output = rows.narrow(1, 0, row_count) * taps[0];
  for (int64_t i = 1; i < std::ssize(taps); ++i)
    output.addcmul_(rows.narrow(1, i, row_count), taps[i]);
  return output;
}

}  // namespace

std::vector<MemoryKey> GatedDeltaNet::DeclareKeys() {
  return {{"conv_width", int64_t{4},
           "Gated DeltaNet: the rows that the convolution of queries, keys and values spans.", 2,
           64}};
}

GatedDeltaNet::GatedDeltaNet(const MemoryOptions& options, const Architecture& backbone)
    : Memory(MakeSpec(options, backbone)) {}

at::Tensor GatedDeltaNet::MixTokens(int64_t layer, const TokenMixerInputs& inputs,
                                    const MemoryState& state, MemoryState* next_state) const {
  const auto get_weight = [&](const std::string& name) -> const Parameter& {
    return GetWeight(FormatLayerWeightName(layer, "deltanet." + name));
  };
  const size_t slot = kStatesPerLayer * FindHookedIndex(layer);
  const int64_t row_count = inputs.q.size(1), head_count = inputs.q.size(2);
  const int64_t kv_head_count = inputs.k.size(2), head_dim = inputs.k.size(3);

  // This promotes to the master type.
  const at::Tensor rows = at::cat({state[slot + kConvolutionRows], ConcatenateChannels(inputs)}, 1);
  const at::Tensor& learned_taps = get_weight("conv.weight").master;
  const at::Tensor taps =
      learned_taps + MakeFixedTaps(learned_taps, head_count * head_dim, kv_head_count * head_dim);
  const std::vector<at::Tensor> qkv =
      at::silu(ApplyCausalConvolution(rows, taps))
          .unflatten(2, {-1, head_dim})
          .split_with_sizes({head_count, kv_head_count, kv_head_count}, 2);
  const std::vector<at::Tensor> gates =
      (ApplyProjection(inputs.x, get_weight("gates.weight"), segment()) +
       get_weight("gates.bias").master)
          .chunk(2, 2);
  const at::Tensor rate_offsets =
      at::linspace(kSlowestLogRate, kFastestLogRate, kv_head_count, rows.options());
  const DeltaRuleResult result =
      ApplyDeltaRule({.q = NormalizeL2(qkv[0]),
                      .k = NormalizeL2(qkv[1]),
                      .v = qkv[2],
                      .beta = gates[0].sigmoid(),
                      .log_decay = at::softplus(gates[1] + rate_offsets) *
                                   -get_weight("log_decay_scale").master.exp(),
                      .state = state[slot + kMatrices]});
  if (next_state != nullptr) {
    (*next_state)[slot + kMatrices] = result.state;
    (*next_state)[slot + kConvolutionRows] =
        rows.slice(1, row_count).clone(at::MemoryFormat::Contiguous);
  }

  const NormOptions norm{&get_weight("norm.weight"), nullptr, true, 1e-6};
  const at::Tensor normed =
      ApplyAddNorm(result.output.flatten(0, 2), {}, norm, rows.scalar_type()).normed;
  const at::Tensor gate = ApplyProjection(inputs.x, get_weight("output_gate.weight"), segment());
  return normed.view_as(inputs.q) * at::silu(gate).view_as(inputs.q);
}

}  // namespace baton
