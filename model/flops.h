// A model's required FLOPs: the numerator of model FLOPs utilization (MFU).
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "model/model.h"

namespace baton {

// Returns the unmasked attention scores of one head, for the last `query_count` of `row_count` rows
// under a causal mask. `window` is as in LayerSpec.
inline double CountCausalScores(double row_count, double query_count, int64_t window) {
  const auto count_leading_scores = [&](double count) {
    const double width = window > 0 ? std::min<double>(count, window) : count;
    return width * (count - (width - 1) / 2);
  };
  return count_leading_scores(row_count) - count_leading_scores(row_count - query_count);
}

// Returns how many of a sample's input tokens [begin, end) need logits.
using LabelCounter = std::function<int64_t(int64_t begin, int64_t end)>;

// Returns the GEMM FLOPs of one sample of `token_count` tokens, whose last `trained_segment_count`
// segments need a backward pass. Excludes masked attention scores, the last layer's unused rows,
// and a memory's work other than its prefix and suffix rows.
inline double CountModelFlops(const ModelSpec& spec, const MemorySpec& memory, int64_t token_count,
                              const LabelCounter& count_labels, int64_t trained_segment_count,
                              bool freezes_backbone = false) {
  const Architecture& backbone = spec.backbone;
  const int64_t segment_length = spec.segment_length;
  const bool has_cls_sep = backbone.segment_framing() == SegmentFraming::kClsSep;
  const bool is_causal = backbone.attention_mask() == AttentionMask::kCausal;
  // A classifier's cost is that of its pooler.
  const int64_t head_output_size =
      backbone.head_kind() == HeadKind::kClassifier ? backbone.hidden_size : backbone.vocab_size;
  const double query_size = backbone.head_count * backbone.head_dim;
  // A MAC is one multiply-accumulate. Every row needs the KV projection; only a query row needs the
  // query and output projections and the MLP.
  const double macs_per_row =
      2.0 * backbone.hidden_size * backbone.kv_head_count * backbone.head_dim;
  const double macs_per_query =
      backbone.hidden_size *
      (2 * query_size + (backbone.has_gated_mlp ? 3 : 2) * backbone.intermediate_size);
  // Forward, input gradient and, unless the backbone is frozen, weight gradient.
  const double training_pass_count =
      spec.tuning.kind == TuningKind::kFull && !freezes_backbone ? 3 : 2;
  const int64_t last_window = backbone.GetLayerSpec(backbone.layer_count - 1).window;
  const int64_t inner_sliding_count =
      std::ssize(backbone.sliding_layers) - (last_window > 0 ? 1 : 0);

  double total_macs = 0;
  for (int64_t remaining = token_count; remaining > 0; remaining -= segment_length) {
    // With is_aligned_to_end the short segment comes first, at the same cost.
    const int64_t text_count = std::min(remaining, segment_length);
    const int64_t begin = token_count - remaining;
    const double label_count = count_labels(begin, begin + text_count);
    if (label_count == 0 && memory.states.empty() && !memory.has_loss &&
        memory.metric_names.empty())
      continue;
    const int64_t suffix_count = remaining > text_count ? memory.token_counts.suffix : 0;
    const double row_count =
        text_count + (has_cls_sep ? CountExtraRows(memory.token_counts, backbone)
                                  : memory.token_counts.prefix + suffix_count);
    const auto count_layer_macs = [&](double query_count, int64_t window) {
      const double score_count =
          is_causal ? CountCausalScores(row_count, query_count, window) : query_count * row_count;
      return row_count * macs_per_row + query_count * macs_per_query + 2 * score_count * query_size;
    };
    const double forward_macs =
        inner_sliding_count * count_layer_macs(row_count, backbone.sliding_layer_spec.window) +
        (backbone.layer_count - 1 - inner_sliding_count) * count_layer_macs(row_count, 0) +
        count_layer_macs(suffix_count + label_count, last_window) +
        label_count * backbone.hidden_size * head_output_size;
    const bool is_trained = memory.has_loss || remaining <= trained_segment_count * segment_length;
    total_macs += forward_macs * (is_trained ? training_pass_count : 1);
  }
  return 2 * total_macs;
}

// The same for a sample whose last `scored_count` tokens need logits.
inline double CountModelFlops(const ModelSpec& spec, const MemorySpec& memory, int64_t token_count,
                              int64_t scored_count, int64_t trained_segment_count,
                              bool freezes_backbone = false) {
  const auto count_labels = [&](int64_t begin, int64_t end) {
    return std::clamp<int64_t>(scored_count - (token_count - end), 0, end - begin);
  };
  return CountModelFlops(spec, memory, token_count, count_labels, trained_segment_count,
                         freezes_backbone);
}

}  // namespace baton
