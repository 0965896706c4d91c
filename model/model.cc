#include "model/model.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/logging.h"
#include "base/random.h"
#include "kernels/ops/embedding.h"
#include "model/composition/memory_pass.h"
#include "model/tuning/tuning_weights.h"

namespace baton {
namespace {

// Negative, so that they differ from every layer's sites. output_head.cc uses -2 and -4.
constexpr uint64_t kEmbeddingDropoutSite = DeriveSeed(-1);
constexpr uint64_t kMemoryDropoutSite = DeriveSeed(-3);

// If every layer has a sliding window, the suffix must still attend to the prefix. Otherwise the
// end of the text could not attend to the memory that it reads, nor the written memory to the
// text's start.
void CheckWindowSpansSegment(const ModelSpec& spec, const MemorySpec& memory) {
  const Architecture& backbone = spec.backbone;
  const MemoryTokenCounts& token_counts = memory.token_counts;
  if (token_counts.prefix == 0 || token_counts.suffix == 0 || memory.is_layerwise() ||
      std::ssize(backbone.sliding_layers) < backbone.layer_count) {
    return;
  }
  const int64_t window = backbone.sliding_layer_spec.window;
  const int64_t max_segment_length = window - token_counts.suffix - 1;
  if (spec.segment_length <= max_segment_length) return;
  throw UserError(
      "model.segment = {} is too long for {} memory: every layer of the backbone has a sliding "
      "window of {} rows, so the memory tokens after the text could not attend to those before it; "
      "lower model.segment plus model.memory.tokens to {} or less, or use armt",
      spec.segment_length, spec.memory.kind, window, window - 1);
}

// Creates the memories, and verifies that the backbone's positions and window cover a segment.
MemoryList MakeValidatedMemories(const ModelSpec& spec) {
  MemoryList memories = MakeMemories(spec.memory, spec.backbone, spec.segment_length);
  const int64_t extra_row_count = CountExtraPositions(memories.spec().token_counts, spec.backbone);
  const int64_t row_count = spec.segment_length + extra_row_count;
  if (row_count > spec.backbone.max_position_count) {
    throw UserError(
        "model.segment = {} is too long for the backbone: with the {} rows around its text it "
        "needs {} positions, and there are {}; lower model.segment, or model.memory.tokens, cache "
        "or sink",
        spec.segment_length, extra_row_count, row_count, spec.backbone.max_position_count);
  }
  CheckWindowSpansSegment(spec, memories.spec());
  return memories;
}

// The order determines the flat buffers' layout and each weight's initialization seed.
std::vector<WeightSpec> DeclareModelWeights(const ModelSpec& spec, const MemorySpec& memory) {
  const Architecture& backbone = spec.backbone;
  std::vector<WeightSpec> specs;
  const auto declare_matrix = [&](const char* name, int64_t row_count) {
    specs.push_back({name,
                     {row_count, backbone.hidden_size},
                     WeightSpec::Init::kNormal,
                     GetInitStddev(backbone)});
  };
  declare_matrix("tokens.weight", backbone.vocab_size);
  if (backbone.rotary_frequencies.empty()) {
    declare_matrix("positions.weight", backbone.position_offset + backbone.max_position_count);
  }
  if (backbone.segment_framing() == SegmentFraming::kClsSep) {
    declare_matrix("types.weight", backbone.token_type_count);
  }
  if (backbone.head_kind() == HeadKind::kLanguageModel && !backbone.has_tied_head) {
    declare_matrix("head.weight", backbone.vocab_size);
  }
  for (int64_t layer = 0; layer < backbone.layer_count; ++layer) {
    Block::DeclareWeights(backbone, layer, specs);
  }
  const bool is_post_norm = backbone.norm_placement() == NormPlacement::kPostNorm;
  DeclareNormWeights(backbone, is_post_norm ? "embedding_norm" : "final_norm", specs);

  // LoRA and adapters freeze the weights above, and none of those below.
  for (WeightSpec& weight : specs) {
    weight.is_frozen = spec.tuning.kind != TuningKind::kFull;
    weight.is_block_matrix &= !weight.is_frozen;
  }
  if (backbone.head_kind() == HeadKind::kClassifier) {
    declare_matrix("pooler.weight", backbone.hidden_size);
    specs.push_back({"pooler.bias", {backbone.hidden_size}});
    declare_matrix("classifier.weight", std::ssize(backbone.class_names));
    specs.push_back({"classifier.bias", {std::ssize(backbone.class_names)}});
  }
  for (int64_t layer = 0; layer < backbone.layer_count; ++layer) {
    DeclareTuningWeights(backbone, spec.tuning, layer, specs);
  }
  std::ranges::copy(memory.weights, std::back_inserter(specs));
  // Memory tokens enter the first layer unscaled, so they start at the size of the scaled text.
  for (WeightSpec& weight : specs) {
    if (weight.init == WeightSpec::Init::kLikeTokenEmbeddings) {
      weight.stddev = backbone.embedding_scale;
    }
  }

  // Each optimizer (Muon, AdamW) then updates one contiguous range of the flat buffers.
  std::ranges::stable_sort(specs, {}, [](const WeightSpec& weight) {
    return std::pair(weight.is_frozen, !weight.is_block_matrix);
  });
  return specs;
}

// The head is a GEMM. An embedding lookup reads the master copy, if the weights have ever trained.
bool NeedsMaster(const WeightSpec& weight) {
  return !weight.layer && weight.name != "head.weight" &&
         !(weight.is_frozen && weight.name == "tokens.weight");
}

std::vector<ParameterSpec> ConvertToParameterSpecs(const std::vector<WeightSpec>& specs) {
  std::vector<ParameterSpec> parameter_specs;
  parameter_specs.reserve(specs.size());
  for (const WeightSpec& spec : specs) {
    parameter_specs.push_back(
        {spec.name, spec.shape, spec.is_frozen, NeedsMaster(spec), spec.layer});
  }
  return parameter_specs;
}

// Returns RoPE's [position_count, 2 (cos, sin), frequency count], or undefined without RoPE.
at::Tensor MakeRotaryTable(const LayerSpec& layer, int64_t position_count,
                           const at::TensorOptions& options) {
  if (layer.rotary_frequencies.empty()) return {};
  const at::Tensor angles = at::outer(at::arange(position_count, at::kDouble),
                                      at::tensor(layer.rotary_frequencies, at::kDouble));
  return (at::stack({angles.cos(), angles.sin()}, 1) * layer.rotary_scale).to(options);
}

}  // namespace

MemorySpec GetMemorySpec(const ModelSpec& spec) { return MakeValidatedMemories(spec).spec(); }

std::vector<WeightSpec> ListWeightSpecs(const ModelSpec& spec) {
  return DeclareModelWeights(spec, GetMemorySpec(spec));
}

ParameterCounts CountParameters(const ModelSpec& spec) {
  ParameterCounts counts;
  for (const WeightSpec& weight : ListWeightSpecs(spec)) {
    const double element_count = weight.CountElements();
    counts.total += element_count;
    if (!weight.is_frozen) counts.trainable += element_count;
    if (weight.is_block_matrix) counts.block_matrices += element_count;
    if (weight.layer && !weight.is_frozen) counts.shardable += element_count;
    if (NeedsMaster(weight)) continue;
    counts.compute_only_in_inference += element_count;
    if (weight.is_frozen) counts.compute_only_in_training += element_count;
  }
  return counts;
}

Model::Model(const ModelSpec& spec, at::Device device, at::ScalarType compute_type,
             bool is_trainable, WeightSharding sharding)
    : spec_(spec),
      memories_(MakeValidatedMemories(spec)),
      weight_specs_(DeclareModelWeights(spec, memories_.spec())),
      weights_(ConvertToParameterSpecs(weight_specs_), device, compute_type, is_trainable,
               sharding),
      token_embeddings_(weights_.FindParameter("tokens.weight")),
      position_embeddings_(weights_.FindParameter("positions.weight")),
      head_(MakeOutputHead(spec.backbone, weights_)),
      final_norm_(FindNormWeights(spec.backbone, "final_norm", weights_)) {
  memories_.BindWeights(weights_);
  const int64_t position_count = std::max(max_row_count(), memory_spec().max_position + 1);
  std::map<std::pair<std::vector<double>, double>, at::Tensor> rotary_tables;
  for (int64_t layer = 0; layer < spec.backbone.layer_count; ++layer) {
    const LayerSpec layer_spec = spec.backbone.GetLayerSpec(layer);
    at::Tensor& rotary_table =
        rotary_tables[{layer_spec.rotary_frequencies, layer_spec.rotary_scale}];
    if (!rotary_table.defined()) {
      rotary_table =
          MakeRotaryTable(layer_spec, position_count, weights_.flat_all().master.options());
    }
    blocks_.emplace_back(spec.backbone, spec.tuning, layer, weights_, rotary_table);
  }
  VLOG(1) << "created model: family=" << spec.backbone.family << " memory=" << spec.memory.kind
          << " layer_count=" << spec.backbone.layer_count << " max_row_count=" << max_row_count()
          << " device=" << device << " compute_type=" << compute_type;
}

MemoryTokenCounts Model::memory_token_counts() const {
  MemoryTokenCounts token_counts = memory_spec().token_counts;
  if (spec_.resets_memory) token_counts.context = 0;
  return token_counts;
}

PackedBatch Model::PackSegment(const Segment& segment) const {
  PackedBatch batch =
      baton::PackSegment(segment, memory_token_counts(), spec_.backbone, max_row_count(), device());
  for (PackedQueries* queries : {&batch.all_queries, &batch.output_queries}) {
    for (PackedSequences* sequences : {&queries->sequences, &queries->memory_keys.sequences,
                                       &queries->windowed_keys.sequences}) {
      sequences->is_inference_only = token_embeddings_->is_inference_only;
    }
  }
  return batch;
}

MemoryState Model::AppendInitialState(MemoryState state, int64_t new_sample_count,
                                      LayerRange layers) const {
  state.resize(memory_spec().states.size());
  if (new_sample_count == 0) return state;
  const MemoryState initial = memories_.MakeInitialState(new_sample_count);
  for (size_t i = 0; i < state.size(); ++i) {
    if (!memory_spec().IsStateVisible(i, layers)) continue;
    state[i] = state[i].defined() ? at::cat({state[i], initial[i]}) : initial[i];
  }
  return state;
}

at::Tensor Model::EmbedInputs(const PackedBatch& batch, const MemoryTokens& memory_tokens,
                              const ForwardOptions& options) const {
  const bool has_cls_sep = spec_.backbone.segment_framing() == SegmentFraming::kClsSep;
  const bool has_embedding_norm = spec_.backbone.norm_placement() == NormPlacement::kPostNorm;
  std::vector<at::Tensor> memory_rows;
  if (memory_tokens.prefix.defined()) memory_rows.push_back(memory_tokens.prefix.flatten(0, 1));
  if (memory_tokens.suffix.defined() && batch.writes_memory && !has_cls_sep) {
    memory_rows.push_back(memory_tokens.suffix.flatten(0, 1));
  }
  const DropoutOptions dropout{options.dropout_probability, batch.all_queries.dropout_seeds,
                               kEmbeddingDropoutSite};
  const int64_t position_offset = spec_.backbone.position_offset;
  const at::Tensor& positions = batch.all_queries.positions;
  // Dropout follows the embedding norm if there is one, and is otherwise fused into the lookup.
  at::Tensor x = ComputeEmbeddings(
      batch.embedding_indices, position_offset > 0 ? positions + position_offset : positions,
      memory_rows.empty() ? at::Tensor() : at::cat(memory_rows), *token_embeddings_,
      position_embeddings_, has_embedding_norm ? DropoutOptions() : dropout,
      spec_.backbone.embedding_scale);
  if (has_cls_sep) x = x + weights_.FindParameter("types.weight")->master[0];
  if (!has_embedding_norm) return x;
  const NormOptions norm = FindNormWeights(spec_.backbone, "embedding_norm", weights_);
  return ApplyRowDropout(ApplyAddNorm(x, {}, norm, x.scalar_type()).normed, dropout);
}

at::Tensor Model::SelectFinalSuffix(const at::Tensor& final_hidden, const PackedBatch& batch,
                                    const ForwardOptions& options) const {
  at::Tensor suffix = SelectRows(final_hidden, batch.suffix_indices);
  if (options.memory_dropout_probability > 0 && suffix.numel() > 0) {
    suffix = ApplyRowDropout(
        suffix,
        {options.memory_dropout_probability,
         SelectRows(batch.output_queries.dropout_seeds, batch.suffix_indices), kMemoryDropoutSite});
  }
  return suffix.view({batch.batch_size, memory_spec().token_counts.suffix, final_hidden.size(1)});
}

CellActivations Model::Forward(const PackedBatch& batch, LayerRange layers,
                               const CellActivations& input, const ForwardOptions& options) const {
  const MemoryState state = spec_.resets_memory
                                ? AppendInitialState({}, batch.batch_size, layers)
                                : AppendInitialState(input.state, batch.new_sample_count, layers);
  MemoryPass pass(
      {.memories = memories_,
       .weights = weights_,
       .blocks = blocks_,
       .batch = batch,
       .options = options,
       .layers = layers,
       .segment_length = spec_.segment_length,
       .has_initial_state = spec_.resets_memory || batch.new_sample_count == batch.batch_size},
      state);
  const ResidualState hidden = pass.ForwardLayers(
      {layers.begin == 0 ? EmbedInputs(batch, pass.MakeTokens(), options) : input.hidden_states});

  CellActivations output;
  if (layers.end < spec_.backbone.layer_count) {
    output.hidden_states = hidden.AddPendingOutput();
  } else {
    // The final norm's output is in the master type, because the memory passes through it in every
    // segment and rounding errors would accumulate.
    const at::ScalarType master_type = weights_.flat_all().master.scalar_type();
    const at::Tensor final_hidden =
        spec_.backbone.norm_placement() == NormPlacement::kPostNorm
            ? hidden.residual
            : ApplyAddNorm(hidden.residual, hidden.pending, final_norm_, master_type).normed;
    if (batch.writes_memory) pass.FinishSegment(SelectFinalSuffix(final_hidden, batch, options));
    if (batch.scored_indices.size(0) > 0) {
      output.head_input = head_->PrepareInput(SelectRows(final_hidden, batch.scored_indices), batch,
                                              options.dropout_probability);
    }
  }
  output.state = pass.CollectNextState();
  output.memory_statistics = pass.statistics().ToTensor();
  return output;
}

}  // namespace baton
