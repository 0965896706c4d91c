#include "trainer/report/memory_trace.h"

#include <ATen/core/grad_mode.h>

#include "trainer/eval/evaluator.h"

namespace baton {
namespace {

// Recomputes softmax(scale q k^T) in `layer`, which fused attention does not return, and averages
// it over heads. `q` is [query_count, head_count * head_dim], for the rows `query_rows`; `kv` is
// [key_count, 2 * kv_head_count * head_dim]. Returns [row_count, key_count], with zeros in the rows
// that have no query.
at::Tensor ComputeAttentionWeights(const at::Tensor& q, const at::Tensor& kv,
                                   const at::Tensor& query_rows, int64_t row_count,
                                   const Architecture& backbone, int64_t layer) {
  const auto split_heads = [&](const at::Tensor& x) {
    return x.to(at::kCPU, at::kFloat).unflatten(1, {-1, backbone.head_dim}).transpose(0, 1);
  };
  const at::Tensor keys = split_heads(kv.narrow(1, 0, backbone.kv_head_count * backbone.head_dim))
                              .repeat_interleave(backbone.head_count / backbone.kv_head_count, 0);
  const double scale =
      backbone.attention_scale > 0 ? backbone.attention_scale : 1 / std::sqrt(backbone.head_dim);
  at::Tensor scores = split_heads(q).matmul(keys.mT()) * scale;
  const at::Tensor distances =
      (query_rows + kv.size(0) - row_count).unsqueeze(1) - at::arange(kv.size(0));
  if (backbone.attention_mask() == AttentionMask::kCausal)
    scores.masked_fill_(distances < 0, -INFINITY);
  if (const int64_t window = backbone.GetLayerSpec(layer).window; window > 0)
    scores.masked_fill_(distances >= window, -INFINITY);
  return at::zeros({row_count, kv.size(0)}).index_copy(0, query_rows, scores.softmax(2).mean(0));
}

// Returns why ComputeAttentionWeights() doesn't apply to a model with `memory`, or an empty text.
std::string_view FindReasonForNoAttention(const MemorySpec& memory) {
  if (memory.mixes_tokens) return "This memory replaces attention";
  if (memory.replaces_attention()) return "This memory adds keys of its own to each row";
  if (memory.token_counts.is_context_window) return "The window has an attention mask of its own";
  return "";
}

// Returns the state after `segment`. Appends each layer's weights to `attention` unless it is null.
MemoryState ForwardTracedSegment(const Model& model, const Segment& segment,
                                 const MemoryState& state, SegmentAttention* attention) {
  const PackedBatch batch = model.PackSegment(segment);
  const Architecture& backbone = model.spec().backbone;
  const int64_t row_count = batch.embedding_indices.size(0);
  const AttentionProbe probe = [&](int64_t layer, const at::Tensor& q, const at::Tensor& kv) {
    const at::Tensor query_rows =
        layer + 1 == backbone.layer_count ? batch.output_row_indices.cpu() : at::arange(row_count);
    attention->layers.push_back(
        ComputeAttentionWeights(q, kv, query_rows, row_count, backbone, layer));
  };
  return model
      .Forward(batch, model.all_layers(), {.state = state},
               {.attention_probe = attention != nullptr ? &probe : nullptr})
      .state;
}

double ComputeRelativeChange(const MemoryState& state, const MemoryState& next_state) {
  double squared_change = 0, squared_norm = 0;
  for (size_t index = 0; index < state.size(); ++index) {
    squared_change += (next_state[index] - state[index]).square().sum().item<double>();
    squared_norm += next_state[index].square().sum().item<double>();
  }
  return std::sqrt(squared_change / squared_norm);
}

}  // namespace

MemoryTrace TraceMemory(const Model& model, const Question& question) {
  const at::NoGradGuard no_grad;
  const Sample& sample = question.prompt;
  const MicroBatch micro_batch =
      MakeAlignedMicroBatch({&sample, 1}, {0}, model.spec().segment_length);
  const int64_t fact_last_token = question.deciding_fact_index >= 0
                                      ? sample.fact_ranges()[question.deciding_fact_index].end - 1
                                      : 0;
  MemoryTrace trace{.reason_for_no_attention = FindReasonForNoAttention(model.memory_spec())};
  MemoryState state = model.AppendInitialState({}, 1, model.all_layers());
  for (int segment_index = 0; segment_index < micro_batch.segment_count(); ++segment_index) {
    Segment segment =
        ReadSegment({&sample, 1}, micro_batch, segment_index, model.spec().segmentation(), 0);
    Segment::Chunk& chunk = segment.chunks[0];
    const auto contains_token = [&](int64_t token) {
      return token >= chunk.token_offset && token < chunk.token_offset + chunk.token_count;
    };
    MemoryTrace::SegmentRecord& record = trace.segments.emplace_back();
    record.ends_fact = std::ranges::any_of(
        sample.fact_ranges(), [&](const auto& fact) { return contains_token(fact.end - 1); });
    record.ends_deciding_fact =
        question.deciding_fact_index >= 0 && contains_token(fact_last_token);
    segment.new_sample_count = 0;
    // The last layer computes queries only for scored rows, so score all of the last segment.
    if (!segment.writes_memory)
      chunk.scored_count = model.spec().backbone.segment_framing() == SegmentFraming::kClsSep
                               ? 1
                               : chunk.token_count;
    SegmentAttention* attention = nullptr;
    if (trace.reason_for_no_attention.empty() &&
        (!segment.writes_memory || contains_token(fact_last_token))) {
      attention = segment.writes_memory ? &trace.write_attention : &trace.read_attention;
      *attention = {segment, segment_index + 1};
    }
    const MemoryState next_state = ForwardTracedSegment(model, segment, state, attention);
    if (!segment.writes_memory) break;
    record.relative_change = ComputeRelativeChange(state, next_state);
    state = next_state;
  }
  return trace;
}

}  // namespace baton
