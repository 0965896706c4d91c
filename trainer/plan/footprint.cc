#include "trainer/plan/footprint.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <functional>
#include <map>
#include <string_view>

#include "kernels/ops/cross_entropy.h"
#include "kernels/ops/fused_attention.h"
#include "kernels/runtime/platform.h"
#include "model/flops.h"
#include "model/tuning/projections.h"
#include "trainer/plan/memory_footprint.h"
#include "trainer/plan/muon_batch.h"

namespace baton {
namespace {

struct ElementSizes {
  double master_bytes;
  double compute_bytes;
};

ElementSizes GetElementSizes(Precision precision) {
  if (precision == Precision::kFp64) return {8, 8};
  return {4, precision == Precision::kFp32 ? 4.0 : 2.0};
}

// Returns true if a weight gradient reads the input of the projection `module_name`.
bool SavesProjectionInput(const ModelSpec& spec, std::string_view module_name) {
  if (spec.tuning.kind == TuningKind::kFull) return true;
  if (spec.tuning.kind == TuningKind::kAdapter) return module_name == "mlp_in";
  return !ResolveLoraLayout(spec.backbone, spec.tuning, /*layer=*/0, module_name)
              .output_ranges.empty();
}

void AddFlops(const ModelSpec& spec, const MemoryList& memories, ModelFootprint& footprint) {
  const Architecture& backbone = spec.backbone;
  const MemorySpec& memory = memories.spec();
  const double query_row_count = footprint.row_count - memory.token_counts.context;
  // The FLOPs that one more segment adds. Without a state, only the last segment is computed.
  const int64_t preceding_token_count = memory.states.empty() ? 0 : spec.segment_length;
  const double block_flops =
      CountModelFlops(spec, memory, preceding_token_count + spec.segment_length, 1, 0) -
      CountModelFlops(spec, memory, preceding_token_count, 1, 0);
  double multiply_adds_per_row = backbone.layer_count * memory.multiply_adds_per_row;
  for (const WeightSpec& weight : ListWeightSpecs(spec)) {
    if (weight.name.starts_with("tuning.")) multiply_adds_per_row += weight.CountElements();
  }
  footprint.forward_flops = block_flops + 2 * query_row_count * multiply_adds_per_row +
                            CountContextFlops(backbone, memories, query_row_count);
  footprint.weight_gradient_flops =
      spec.tuning.kind == TuningKind::kFull ? 0.9 * block_flops : 0;  // Attention has no weights.
}

// Requires the result of AddFlops().
void AddActivationBytes(const ModelSpec& spec, const MemorySpec& memory, Precision precision,
                        bool is_gpu, double dropout_rate, ModelFootprint& footprint) {
  const Architecture& backbone = spec.backbone;
  const double master_element_bytes = GetElementSizes(precision).master_bytes;
  const double compute_element_bytes = GetElementSizes(precision).compute_bytes;
  const double query_row_count = footprint.row_count - memory.token_counts.context;
  // Saved elements for one row of one layer. Every row is a key row. The last layer computes
  // queries only for labels, which are counted separately below.
  const double query_size = backbone.head_count * backbone.head_dim;
  const double key_value_size = 2.0 * backbone.kv_head_count * backbone.head_dim;
  const double mlp_projection_size =
      (backbone.has_gated_mlp ? 2.0 : 1.0) * backbone.intermediate_size;
  // Each norm saves its standardized input. A projection saves the norm's output if it trains.
  // QK-norm saves the QKV projection's output.
  const auto count_input_elements = [&](std::string_view module_name) {
    return backbone.hidden_size * (SavesProjectionInput(spec, module_name) ? 2.0 : 1.0);
  };
  // Memory rows with their own mask take a second attention call, which saves a copy of the keys
  // and values, and gives the output projection a copy of the heads' outputs.
  const MemoryTokenCounts& counts = memory.token_counts;
  const double attention_copy_count =
      (counts.is_context_window || counts.is_bidirectional) && counts.prefix + counts.suffix > 0;
  const double elements_per_key_row =
      count_input_elements("qkv") +
      ((backbone.has_qk_norm ? 2 : 1) + attention_copy_count) * key_value_size;
  const double elements_per_query_row =
      count_input_elements("mlp_in") +
      (backbone.has_sandwich_norms ? 2 : 0) * backbone.hidden_size +
      ((backbone.has_qk_norm ? 3 : 2) + attention_copy_count) * query_size + mlp_projection_size;
  const auto sum_layer_bytes = [&](double key_row_elements, double query_row_elements) {
    return compute_element_bytes *
           (backbone.layer_count * footprint.row_count * key_row_elements +
            (backbone.layer_count - 1) * query_row_count * query_row_elements);
  };
  footprint.hook_bytes =
      backbone.layer_count * query_row_count * memory.saved_elements_per_row *
          (memory.has_fused_layer_hooks ? compute_element_bytes : master_element_bytes) +
      footprint.state_bytes * (memory.has_fused_layer_hooks && footprint.is_bf16 ? 1.5 : 1);
  footprint.activation_bytes =
      sum_layer_bytes(elements_per_key_row, elements_per_query_row) + footprint.hook_bytes;
  // A deferred weight gradient holds its projection's input and output gradient.
  const auto count_if_trained = [&](std::string_view module_name, double element_count) {
    return SavesProjectionInput(spec, module_name) ? element_count : 0;
  };
  footprint.deferred_bytes = sum_layer_bytes(
      count_if_trained("qkv", backbone.hidden_size + key_value_size),
      count_if_trained("qkv", query_size) +
          count_if_trained("attention_out", query_size + backbone.hidden_size) +
          count_if_trained("mlp_in", backbone.hidden_size + mlp_projection_size) +
          count_if_trained("mlp_out", backbone.intermediate_size + backbone.hidden_size));
  footprint.hidden_bytes = query_row_count * backbone.hidden_size * master_element_bytes;
  footprint.scratch_bytes =
      query_row_count * (mlp_projection_size + backbone.intermediate_size) * compute_element_bytes +
      4 * footprint.hidden_bytes + 2 * footprint.state_bytes;
  footprint.kv_cache_bytes =
      backbone.layer_count * footprint.row_count * key_value_size * compute_element_bytes;

  if (backbone.head_kind() == HeadKind::kLanguageModel)
    footprint.label_bytes =
        compute_element_bytes * (elements_per_query_row + backbone.hidden_size) +
        master_element_bytes * backbone.hidden_size;

  // The default GpuAttentionSupport describes the H100 of the GPU profile.
  if (precision == Precision::kFp64 ||
      (is_gpu &&
       FindAttentionFallbackReason(footprint.is_bf16 ? at::kBFloat16 : at::kFloat,
                                   backbone.head_dim, dropout_rate, GpuAttentionSupport()))) {
    // Unfused attention saves padded copies of its inputs and the probabilities; with dropout also
    // the mask and the masked probabilities.
    const double score_bytes =
        backbone.head_count * query_row_count * footprint.row_count * master_element_bytes;
    footprint.activation_bytes +=
        backbone.layer_count * ((dropout_rate > 0 ? 3 : 1) * score_bytes +
                                3 * footprint.row_count * query_size * master_element_bytes);
    footprint.scratch_bytes += 2 * score_bytes;
  }
}

void AddLanguageModelHead(const ModelSpec& spec, const MemorySpec& memory, Precision precision,
                          bool is_gpu, ModelFootprint& footprint) {
  const Architecture& backbone = spec.backbone;
  const auto count_flops = [&](int64_t label_count) {
    return CountModelFlops(spec, memory, spec.segment_length, label_count, 0);
  };
  footprint.max_label_count = spec.segment_length;
  footprint.logit_flops = 2.0 * backbone.hidden_size * backbone.vocab_size;
  if (spec.segment_length > 1)
    footprint.label_flops =
        (count_flops(spec.segment_length) - count_flops(1)) / (spec.segment_length - 1) -
        footprint.logit_flops;
  footprint.logit_bytes = backbone.vocab_size * GetElementSizes(precision).master_bytes;
  footprint.logit_gradient_bytes = backbone.vocab_size * GetElementSizes(precision).compute_bytes;
  footprint.logit_chunk_rows =
      precision == Precision::kFp64
          ? INFINITY
          : static_cast<double>(GetLogitChunkRowCount(backbone.vocab_size, is_gpu));
}

void AddWeightBytes(const ModelSpec& spec, Precision precision, bool is_gpu,
                    ModelFootprint& footprint) {
  const ElementSizes sizes = GetElementSizes(precision);
  const ParameterCounts counts = CountParameters(spec);
  const double bytes_with_master =
      sizes.master_bytes + (footprint.is_bf16 ? sizes.compute_bytes : 0);
  const auto sum_weight_bytes = [&](double compute_only_count) {
    return (counts.total - compute_only_count) * bytes_with_master +
           compute_only_count * sizes.compute_bytes;
  };
  for (const std::string_view module_name : kProjectionNames) {
    const ProjectionShape shape = GetProjectionShape(spec.backbone, module_name);
    footprint.block_weight_bytes += sizes.compute_bytes * footprint.layer_count *
                                    shape.in_features * shape.CountOutputFeatures();
  }
  // Prepared weights: training has both GEMM layouts and inference one. A frozen weight is not
  // packed in training.
  const bool is_packed = precision == Precision::kBf16 && !is_gpu && HasFastBf16(at::kCPU);
  const double copy_bytes = footprint.block_weight_bytes * (footprint.is_fp8 ? 0.5 : is_packed);
  if (footprint.is_fp8 || spec.tuning.kind == TuningKind::kFull)
    footprint.prepared_weight_bytes = 2 * copy_bytes;
  footprint.weight_bytes =
      sum_weight_bytes(counts.compute_only_in_training) + footprint.prepared_weight_bytes;
  footprint.inference_weight_bytes =
      sum_weight_bytes(counts.compute_only_in_inference) + copy_bytes;
  footprint.shardable_weight_bytes = counts.shardable * bytes_with_master;
  footprint.gradient_bytes = counts.trainable * sizes.master_bytes;
  footprint.shardable_gradient_bytes = counts.shardable * sizes.master_bytes;
  std::map<std::vector<int64_t>, int64_t> matrix_counts;  // By shape.
  for (const WeightSpec& weight : ListWeightSpecs(spec)) {
    const double size_bytes = weight.CountElements() * sizes.master_bytes;
    footprint.largest_weight_bytes = std::max(footprint.largest_weight_bytes, size_bytes);
    if (!weight.is_block_matrix) continue;
    const int64_t batch_size =
        std::min(++matrix_counts[weight.shape], GetMaxMuonBatchSize(weight.shape));
    footprint.muon_batch_bytes = std::max(footprint.muon_batch_bytes, batch_size * size_bytes);
  }
  footprint.muon_matrix_bytes = counts.block_matrices * sizes.master_bytes;
  // Five Newton-Schulz steps, each with two GEMMs of the matrix's size and a smaller square one.
  footprint.muon_flops = 2 * 5 * 2.3 * counts.block_matrices * spec.backbone.hidden_size;
}

}  // namespace

ModelFootprint ComputeFootprint(const ModelSpec& spec, Precision precision, bool is_gpu,
                                double dropout_rate) {
  const Architecture& backbone = spec.backbone;
  const MemorySpec memory = GetMemorySpec(spec);
  ModelFootprint footprint{
      .layer_count = static_cast<int>(backbone.layer_count),
      .row_count = spec.segment_length + CountExtraRows(memory.token_counts, backbone),
      .has_recurrent_gradient = std::ranges::any_of(memory.states, &StateSpec::has_gradient),
      .is_layerwise = memory.is_layerwise(),
      .is_capturable = !memory.retrieves_key_values && !memory.computes_attention,
      .has_unfused_hooks =
          memory.has_layer_hooks && !memory.has_fused_layer_hooks && !memory.weights.empty(),
      .has_memory_loss = memory.has_loss,
      .has_memory_statistics = memory.has_loss || !memory.metric_names.empty(),
      .is_bf16 = precision == Precision::kBf16 || precision == Precision::kFp8,
      .is_fp8 = precision == Precision::kFp8};
  const MemoryList memories = MakeMemories(spec.memory, backbone, spec.segment_length);
  AddMemorySizes(memories, GetElementSizes(precision).master_bytes, footprint);
  AddFlops(spec, memories, footprint);
  AddActivationBytes(spec, memory, precision, is_gpu, dropout_rate, footprint);
  if (backbone.head_kind() == HeadKind::kLanguageModel)
    AddLanguageModelHead(spec, memory, precision, is_gpu, footprint);
  AddWeightBytes(spec, precision, is_gpu, footprint);
  return footprint;
}

std::vector<ModelAlternative> ListModelAlternatives(const ModelSpec& spec, Precision precision,
                                                    bool is_gpu, double dropout_rate) {
  std::vector<ModelAlternative> alternatives;
  const auto append_alternative = [&](const ModelSpec& new_spec, Precision new_precision,
                                      std::string settings) {
    alternatives.push_back({std::move(settings), new_spec.tuning.kind,
                            ComputeFootprint(new_spec, new_precision, is_gpu, dropout_rate)});
  };
  const Precision lower_precision =
      precision == Precision::kFp64 ? Precision::kFp32 : Precision::kBf16;
  const std::string precision_setting = std::format("precision={}", GetEnumName(lower_precision));
  if (lower_precision != precision) append_alternative(spec, lower_precision, precision_setting);
  if (spec.tuning.kind != TuningKind::kFull) return alternatives;
  ModelSpec lora_spec = spec;
  lora_spec.tuning.kind = TuningKind::kLora;
  // Full tuning ignores the targets, so they may be invalid.
  lora_spec.tuning.targets.clear();
  append_alternative(lora_spec, precision, "model.tuning.kind=lora");
  if (lower_precision != precision)
    append_alternative(lora_spec, lower_precision, precision_setting + " model.tuning.kind=lora");
  return alternatives;
}

}  // namespace baton
