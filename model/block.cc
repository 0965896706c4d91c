#include "model/block.h"

#include <ATen/ATen.h>

#include <cmath>
#include <format>
#include <functional>
#include <ranges>
#include <utility>

#include "base/logging.h"
#include "base/random.h"
#include "kernels/ops/rotary.h"
#include "model/attention/memory_attention.h"
#include "model/tuning/projections.h"

namespace baton {
namespace {

// These values enter the dropout seeds.
enum BlockDropoutSite { kAttentionProbabilities, kAttentionOutput, kMlpOutput };

std::string FormatModuleName(int64_t layer, const char* module_name) {
  return std::format("layers.{}.{}", layer, module_name);
}

Activation GetActivation(const Architecture& architecture) {
  if (architecture.has_gated_mlp) {
    return architecture.uses_gelu_gate ? Activation::kGeGluTanh : Activation::kSwiGlu;
  }
  return architecture.uses_exact_gelu ? Activation::kGelu : Activation::kGeluTanh;
}

AttentionHeads GetAttentionHeads(const Architecture& architecture, int64_t layer) {
  AttentionHeads heads{architecture.head_count, architecture.kv_head_count, architecture.head_dim};
  if (const int64_t window = architecture.GetLayerSpec(layer).window; window > 0)
    heads.window = window;
  if (architecture.attention_scale > 0) heads.scale = architecture.attention_scale;
  return heads;
}

// Returns the weight of a norm that initially multiplies by 1.
WeightSpec MakeNormWeightSpec(const Architecture& architecture, const std::string& name,
                              int64_t size) {
  return {
      name + ".weight",
      {size},
      architecture.norm_weight_offset == 0 ? WeightSpec::Init::kOnes : WeightSpec::Init::kZeros};
}

}  // namespace

at::Tensor ResidualState::AddPendingOutput() const {
  return ApplyAddNorm(residual, pending, {}, residual.scalar_type()).residual;
}

void DeclareNormWeights(const Architecture& architecture, const std::string& name,
                        std::vector<WeightSpec>& specs) {
  specs.push_back(MakeNormWeightSpec(architecture, name, architecture.hidden_size));
  if (!architecture.uses_rms_norm) specs.push_back({name + ".bias", {architecture.hidden_size}});
}

NormOptions FindNormWeights(const Architecture& architecture, const std::string& name,
                            const ParameterStore& weights) {
  return {weights.FindParameter(name + ".weight"), weights.FindParameter(name + ".bias"),
          architecture.uses_rms_norm, architecture.norm_epsilon, architecture.norm_weight_offset};
}

double GetInitStddev(const Architecture& architecture) {
  return 0.02 * std::sqrt(768.0 / architecture.hidden_size);
}

at::Tensor ApplyRowDropout(const at::Tensor& x, const DropoutOptions& dropout) {
  if (dropout.probability <= 0) return x;
  return ResidualState{at::zeros_like(x), {x, nullptr, dropout}}.AddPendingOutput();
}

void Block::DeclareWeights(const Architecture& architecture, int64_t layer,
                           std::vector<WeightSpec>& specs) {
  const auto declare_linear = [&](const char* module_name, bool has_bias, double stddev) {
    const ProjectionShape shape = GetProjectionShape(architecture, module_name);
    const int64_t out_features = shape.CountOutputFeatures();
    const std::string name = FormatModuleName(layer, module_name);
    specs.push_back({.name = name + ".weight",
                     .shape = {out_features, shape.in_features},
                     .init = WeightSpec::Init::kNormal,
                     .stddev = stddev,
                     .is_block_matrix = true,
                     .layer = layer});
    if (has_bias) specs.push_back({name + ".bias", {out_features}});
  };
  const double input_stddev = GetInitStddev(architecture);
  // As in GPT-2: the variance of the sum of all sublayer outputs is independent of layer_count.
  const double output_stddev = input_stddev / std::sqrt(2.0 * architecture.layer_count);
  DeclareNormWeights(architecture, FormatModuleName(layer, "attention_norm"), specs);
  declare_linear("qkv", architecture.has_attention_bias, input_stddev);
  declare_linear("attention_out", architecture.has_attention_output_bias, output_stddev);
  DeclareNormWeights(architecture, FormatModuleName(layer, "mlp_norm"), specs);
  declare_linear("mlp_in", architecture.has_mlp_bias, input_stddev);
  declare_linear("mlp_out", architecture.has_mlp_bias, output_stddev);
  if (architecture.has_qk_norm) {
    for (const char* name : {"query_norm", "key_norm"}) {
      specs.push_back(
          MakeNormWeightSpec(architecture, FormatModuleName(layer, name), architecture.head_dim));
    }
  }
  if (architecture.has_sandwich_norms) {
    for (const char* name : {"attention_output_norm", "mlp_output_norm"}) {
      DeclareNormWeights(architecture, FormatModuleName(layer, name), specs);
    }
  }
}

Block::Block(const Architecture& architecture, const TuningOptions& tuning, int64_t layer,
             const ParameterStore& weights, at::Tensor rotary_table)
    : layer_(layer),
      is_last_layer_(layer == architecture.layer_count - 1),
      has_parallel_residual_(architecture.has_parallel_residual),
      norm_placement_(architecture.norm_placement()),
      heads_(GetAttentionHeads(architecture, layer)),
      rotary_table_(std::move(rotary_table)),
      attention_norm_(
          FindNormWeights(architecture, FormatModuleName(layer, "attention_norm"), weights)),
      mlp_norm_(FindNormWeights(architecture, FormatModuleName(layer, "mlp_norm"), weights)),
      query_norm_(FindNormWeights(architecture, FormatModuleName(layer, "query_norm"), weights)),
      key_norm_(FindNormWeights(architecture, FormatModuleName(layer, "key_norm"), weights)),
      attention_output_norm_(
          FindNormWeights(architecture, FormatModuleName(layer, "attention_output_norm"), weights)),
      mlp_output_norm_(
          FindNormWeights(architecture, FormatModuleName(layer, "mlp_output_norm"), weights)),
      qkv_(architecture, tuning, layer, "qkv", weights),
      q_(qkv_.SliceOutputs(0, heads_.query_head_count * heads_.head_dim)),
      kv_(qkv_.SliceOutputs(heads_.query_head_count * heads_.head_dim,
                            2 * heads_.kv_head_count * heads_.head_dim)),
      attention_out_(architecture, tuning, layer, "attention_out", weights),
      mlp_(architecture, tuning, layer, GetActivation(architecture), weights) {}

bool Block::CanStackWith(const Block& other) const {
  return heads_.window == other.heads_.window && rotary_table_.is_same(other.rotary_table_);
}

Block Block::Stack(std::span<const Block> blocks) {
  CHECK(!blocks.empty()) << "cannot stack 0 blocks";
  for (const Block& block : blocks) {
    CHECK(block.CanStackWith(blocks.front()))
        << "cannot stack the layers " << blocks.front().layer_ << " and " << block.layer_
        << ", whose LayerSpecs differ";
  }
  Block stack = blocks.front();
  stack.is_last_layer_ = false;
  // Stacks select(block) over the blocks. Returns null if they have no such parameter.
  const auto stack_parameter = [&](const auto& select) -> const Parameter* {
    if (std::invoke(select, blocks.front()) == nullptr) return nullptr;
    std::vector<const Parameter*> parameters;
    for (const Block& block : blocks) parameters.push_back(std::invoke(select, block));
    return stack.stacked_parameters_
        .emplace_back(std::make_shared<const Parameter>(StackParameters(parameters)))
        .get();
  };
  for (const auto norm :
       {&Block::attention_norm_, &Block::mlp_norm_, &Block::query_norm_, &Block::key_norm_,
        &Block::attention_output_norm_, &Block::mlp_output_norm_}) {
    for (const auto field : {&NormOptions::weight, &NormOptions::bias}) {
      stack.*norm.*field = stack_parameter([&](const Block& block) { return block.*norm.*field; });
    }
  }
  const auto collect_members = [&](const auto member) {
    return blocks | std::views::transform([&](const Block& block) { return &(block.*member); }) |
           std::ranges::to<std::vector>();
  };
  for (const auto linear : {&Block::qkv_, &Block::q_, &Block::kv_, &Block::attention_out_}) {
    stack.*linear = LinearLayer::Stack(collect_members(linear));
  }
  stack.mlp_ = MlpLayer::Stack(collect_members(&Block::mlp_));
  return stack;
}

at::Tensor Block::RotateHeads(const at::Tensor& x, const at::Tensor& positions,
                              int64_t query_head_count, int64_t key_head_count) const {
  if (!rotary_table_.defined()) return x;
  return ApplyRotaryEmbedding(x, positions, rotary_table_, query_head_count + key_head_count,
                              heads_.head_dim, {query_head_count, query_norm_, key_norm_});
}

void Block::ComputeKeysAndValues(const at::Tensor& x, const AttentionHooks& hooks,
                                 const PackedBatch& batch, const ForwardOptions& options,
                                 AttentionCall& call) const {
  const int64_t kv_head_count = heads_.kv_head_count;
  std::vector<at::Tensor> parts;
  if (options.kv_cache != nullptr && (*options.kv_cache)[layer_].defined()) {
    parts.push_back((*options.kv_cache)[layer_]);
  }
  if (hooks.context.defined()) {
    const at::Tensor normed =
        ApplyAddNorm(hooks.context, {}, attention_norm_, x.scalar_type()).normed;
    call.unrotated_context_kv = kv_.Apply(normed, options.deferred_weight_gradients);
    parts.push_back(
        RotateHeads(call.unrotated_context_kv, batch.context_positions, 0, kv_head_count));
  }
  const at::Tensor& positions = batch.all_queries.positions;
  call.unrotated_kv = kv_.Apply(x, options.deferred_weight_gradients);
  const at::Tensor retrieved_kv =
      hooks.retrieve
          ? hooks.retrieve(
                batch.PadBySample(call.unrotated_kv).unflatten(2, {2, kv_head_count, -1}))
          : at::Tensor();
  parts.push_back(RotateHeads(call.unrotated_kv, positions, 0, kv_head_count));
  if (retrieved_kv.defined()) {
    parts.back() =
        at::cat({RotateHeads(batch.Unpad(retrieved_kv.flatten(2)), positions, 0, kv_head_count),
                 parts.back()},
                1);
  }
  call.kv = parts.size() == 1 ? parts[0] : at::cat(parts);
  if (batch.kv_indices.defined()) call.kv = call.kv.index_select(0, batch.kv_indices);
  if (options.kv_cache != nullptr) (*options.kv_cache)[layer_] = call.kv;
}

at::Tensor Block::ForwardTokenMixer(const at::Tensor& x, const AttentionHooks& hooks,
                                    const PackedBatch& batch, const ForwardOptions& options) const {
  const std::vector<at::Tensor> qkv =
      batch.PadBySample(qkv_.Apply(x, options.deferred_weight_gradients))
          .unflatten(2, {-1, heads_.head_dim})
          .split_with_sizes({heads_.query_head_count, heads_.kv_head_count, heads_.kv_head_count},
                            2);
  const at::Tensor output =
      batch.Unpad(hooks.mix_tokens({batch.PadBySample(x), qkv[0], qkv[1], qkv[2]}).flatten(2))
          .to(x.scalar_type())
          .contiguous();
  return is_last_layer_ ? SelectRows(output, batch.output_row_indices) : output;
}

at::Tensor Block::ForwardAttention(const at::Tensor& x, const AttentionHooks& hooks,
                                   const PackedBatch& batch, const ForwardOptions& options,
                                   const DropoutOptions& dropout) const {
  if (hooks.mix_tokens) return ForwardTokenMixer(x, hooks, batch, options);
  const PackedQueries& queries = is_last_layer_ ? batch.output_queries : batch.all_queries;
  const bool can_fuse_qkv = !is_last_layer_ && options.kv_cache == nullptr &&
                            options.attention_probe == nullptr && !hooks.context.defined() &&
                            !hooks.retrieve && !hooks.compute_attention &&
                            !queries.memory_query_indices.defined();
  if (can_fuse_qkv) {
    return ComputeAttention(
        RotateHeads(qkv_.Apply(x, options.deferred_weight_gradients), queries.positions,
                    heads_.query_head_count, heads_.kv_head_count),
        heads_, queries.sequences, dropout);
  }
  AttentionCall call{.heads = heads_,
                     .queries = queries,
                     .dropout = dropout,
                     .rotate_heads = std::bind_front(&Block::RotateHeads, this)};
  ComputeKeysAndValues(x, hooks, batch, options, call);
  const at::Tensor query_input = is_last_layer_ ? x.index_select(0, batch.output_row_indices) : x;
  call.unrotated_q = q_.Apply(query_input, options.deferred_weight_gradients);
  call.q = RotateHeads(call.unrotated_q, queries.positions, heads_.query_head_count, 0);
  if (options.attention_probe != nullptr) (*options.attention_probe)(layer_, call.q, call.kv);
  at::Tensor output = hooks.compute_attention ? hooks.compute_attention(call) : at::Tensor();
  if (output.defined()) return output;
  return ComputeMemoryAttention(call.q, call.kv, heads_, queries, dropout);
}

// For the input h:
//
//   pre-norm            m = h + attention(norm(h));   returns m + mlp(norm(m))
//   parallel residual   m = h + attention(norm(h));   returns m + mlp(norm(h))
//   post-norm           m = norm(h + attention(h));   returns norm(m + mlp(m))
//
// With sandwich norms, attention() and mlp() each end in a norm of their own.
//
// In the first two forms, the last addition is left pending. The biases of mlp_out and
// attention_out are fused into the op that follows each GEMM, which reads its output anyway.
ResidualState Block::Forward(const ResidualState& input, const AttentionHooks& hooks,
                             const PackedBatch& batch, const ForwardOptions& options) const {
  CHECK(stacked_parameters_.empty() ||
        (options.dropout_probability == 0 && options.kv_cache == nullptr &&
         options.attention_probe == nullptr))
      << "the stack from layer " << layer_
      << " supports no dropout_probability, kv_cache or attention_probe: they need a layer index";
  const at::ScalarType compute_type = qkv_.weight().compute.scalar_type();
  const bool is_post_norm = norm_placement_ == NormPlacement::kPostNorm;
  const auto make_dropout = [&](BlockDropoutSite site) {
    return DropoutOptions{options.dropout_probability,
                          (is_last_layer_ ? batch.output_queries : batch.all_queries).dropout_seeds,
                          DeriveSeed(layer_, site)};
  };
  const auto make_output = [&](const at::Tensor& value, const Parameter* bias,
                               const NormOptions& output_norm, BlockDropoutSite site) {
    if (output_norm.weight == nullptr) return SublayerOutput{value, bias, make_dropout(site)};
    return SublayerOutput{ApplyAddNorm({}, {value, bias}, output_norm, compute_type).normed,
                          nullptr, make_dropout(site)};
  };
  const auto run_mlp = [&](const at::Tensor& mlp_input) {
    return make_output(mlp_.ApplyWithoutOutputBias(mlp_input, options.deferred_weight_gradients),
                       mlp_.output_bias(), mlp_output_norm_, kMlpOutput);
  };
  auto [residual, x] = ApplyAddNorm(input.residual, input.pending,
                                    is_post_norm ? NormOptions() : attention_norm_, compute_type);
  x = ForwardAttention(is_post_norm ? residual.to(compute_type) : x, hooks, batch, options,
                       make_dropout(kAttentionProbabilities));
  const SublayerOutput attention_output =
      make_output(attention_out_.ApplyWithoutBias(x, options.deferred_weight_gradients),
                  attention_out_.bias(), attention_output_norm_, kAttentionOutput);
  if (is_last_layer_) residual = residual.index_select(0, batch.output_row_indices);
  if (is_post_norm) {
    x = ApplyAddNorm(residual, attention_output, attention_norm_, residual.scalar_type()).normed;
    return {ApplyAddNorm(x, run_mlp(x.to(compute_type)), mlp_norm_, x.scalar_type()).normed};
  }
  const AddNormResult after_attention = ApplyAddNorm(
      residual, attention_output, has_parallel_residual_ ? NormOptions() : mlp_norm_, compute_type);
  x = has_parallel_residual_ ? ApplyAddNorm(residual, {}, mlp_norm_, compute_type).normed
                             : after_attention.normed;
  return {after_attention.residual, run_mlp(x)};
}

}  // namespace baton
