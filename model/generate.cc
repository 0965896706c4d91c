#include "model/generate.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace baton {
namespace {

// Decodes a batch one token at a time. A sample's first step in a segment is a prefill of all its
// tokens; each later step runs only the newest token against the KV cache.
class IncrementalDecoder {
 public:
  IncrementalDecoder(const Model& model, MemoryState state, std::vector<PartialSegment> segments)
      : model_(model),
        state_(std::move(state)),
        active_samples_(segments.size()),
        kv_cache_(model.all_layers().end),
        segments_(std::move(segments)),
        chunks_(segments_.size()) {
    std::iota(active_samples_.begin(), active_samples_.end(), 0);
  }

  // Returns the next-token logits of `sample_indices`, an ascending subset of the active samples.
  // The other samples leave the batch.
  at::Tensor ComputeNextLogits(const std::vector<int64_t>& sample_indices) {
    state_ = SelectState(sample_indices);
    active_samples_ = sample_indices;
    WriteFullSegments();
    Segment segment{.writes_memory = false, .cache_row_count = cache_row_count_};
    const MemoryTokenCounts token_counts = model_.memory_token_counts();
    const bool uses_kv_cache = !model_.memory_spec().reads_earlier_rows;
    cache_row_count_ = 0;
    for (const int64_t sample_index : sample_indices) {
      Segment::Chunk& chunk = chunks_[sample_index];
      const auto& [tokens, token_offset] = segments_[sample_index];
      chunk.token_count = chunk.cached_row_count > 0 ? 1 : std::ssize(tokens);
      chunk.scored_count = 1;
      chunk.token_offset = token_offset;
      segment.chunks.push_back(chunk);
      segment.tokens.insert(segment.tokens.end(), tokens.end() - chunk.token_count, tokens.end());
      if (!uses_kv_cache) continue;
      // The sample's range in the cache after this step, which compacts the cache.
      chunk.cached_row_count =
          std::min(token_counts.context, token_offset) + token_counts.prefix + std::ssize(tokens);
      chunk.cache_offset = cache_row_count_;
      cache_row_count_ += chunk.cached_row_count;
    }
    const ForwardOptions options{.kv_cache = uses_kv_cache ? &kv_cache_ : nullptr};
    return model_.ComputeLogits(ForwardSegment(segment, state_, options).head_input);
  }

  void AppendToken(int64_t sample_index, int32_t token) {
    segments_[sample_index].tokens.push_back(token);
  }

 private:
  // Returns the indices of some active samples along the batch dimension of state_.
  at::Tensor FindBatchIndices(const std::vector<int64_t>& sample_indices) const {
    return at::searchsorted(at::tensor(active_samples_), at::tensor(sample_indices))
        .to(model_.device());
  }

  MemoryState SelectState(const std::vector<int64_t>& sample_indices) const {
    if (sample_indices == active_samples_) return state_;
    const at::Tensor batch_indices = FindBatchIndices(sample_indices);
    MemoryState state;
    for (const at::Tensor& tensor : state_) state.push_back(tensor.index_select(0, batch_indices));
    return state;
  }

  CellActivations ForwardSegment(const Segment& segment, const MemoryState& state,
                                 const ForwardOptions& options) const {
    return model_.Forward(model_.PackSegment(segment), model_.all_layers(), {.state = state},
                          options);
  }

  // For each sample with segment_length + 1 tokens: writes the first segment_length to the memory,
  // and starts a new segment with the last token and an empty KV cache.
  void WriteFullSegments() {
    const int64_t segment_length = model_.spec().segment_length;
    Segment segment;
    std::vector<int64_t> full_samples;
    for (const int64_t sample_index : active_samples_) {
      auto& [tokens, token_offset] = segments_[sample_index];
      if (std::ssize(tokens) <= segment_length) continue;
      full_samples.push_back(sample_index);
      segment.chunks.push_back({.token_count = segment_length, .token_offset = token_offset});
      token_offset += segment_length;
      segment.tokens.insert(segment.tokens.end(), tokens.begin(), tokens.end() - 1);
      tokens = {tokens.back()};
      chunks_[sample_index] = {};
    }
    if (full_samples.empty()) return;
    const at::Tensor batch_indices = FindBatchIndices(full_samples);
    const MemoryState next_state = ForwardSegment(segment, SelectState(full_samples), {}).state;
    for (size_t i = 0; i < next_state.size(); ++i) {
      state_[i] = state_[i].index_copy(0, batch_indices, next_state[i]);
    }
  }

  const Model& model_;
  MemoryState state_;
  std::vector<int64_t> active_samples_;  // The sample index of each batch entry of state_.
  std::vector<at::Tensor> kv_cache_;     // By layer.
  int64_t cache_row_count_ = 0;
  std::vector<PartialSegment> segments_;  // By sample index.
  std::vector<Segment::Chunk> chunks_;    // By sample index: its range in the KV cache.
};

}  // namespace

TokenIds FindArgmaxIds(const at::Tensor& logits) {
  const auto [max_logits, indices] = logits.max(1);
  const at::Tensor ids =
      at::where(max_logits.isfinite(), indices, kNonFiniteToken).to(at::kCPU, at::kInt);
  return {ids.const_data_ptr<int32_t>(), ids.const_data_ptr<int32_t>() + ids.numel()};
}

std::vector<TokenIds> GenerateTokens(
    const Model& model, const MemoryState& state, std::vector<PartialSegment> segments,
    int32_t eos_id, int64_t vocab_size,
    const std::function<bool(int64_t sample_index, const TokenIds& answer)>& is_complete,
    const TokenSelector& select_tokens) {
  const at::NoGradGuard no_grad;
  std::vector<TokenIds> answers(segments.size());
  std::vector<int64_t> unfinished_samples(segments.size());
  std::iota(unfinished_samples.begin(), unfinished_samples.end(), 0);
  IncrementalDecoder decoder(model, state, std::move(segments));
  while (!unfinished_samples.empty()) {
    const std::vector<int64_t> batch_samples = std::exchange(unfinished_samples, {});
    const TokenIds next_tokens =
        select_tokens(decoder.ComputeNextLogits(batch_samples).narrow(1, 0, vocab_size));
    for (size_t i = 0; i < batch_samples.size(); ++i) {
      const int64_t sample_index = batch_samples[i];
      const int32_t token = next_tokens[i];
      if (token == eos_id && token != kNonFiniteToken) continue;
      answers[sample_index].push_back(token);
      if (token == kNonFiniteToken || is_complete(sample_index, answers[sample_index])) continue;
      decoder.AppendToken(sample_index, token);
      unfinished_samples.push_back(sample_index);
    }
  }
  return answers;
}

TokenIds ClassifySegments(const Model& model, const MemoryState& state,
                          const std::vector<PartialSegment>& segments,
                          const TokenSelector& select_classes) {
  const at::NoGradGuard no_grad;
  Segment segment{.writes_memory = false};
  for (const auto& [tokens, token_offset] : segments) {
    segment.chunks.push_back(
        {.token_count = std::ssize(tokens), .scored_count = 1, .token_offset = token_offset});
    segment.tokens.insert(segment.tokens.end(), tokens.begin(), tokens.end());
  }
  const CellActivations output =
      model.Forward(model.PackSegment(segment), model.all_layers(), {.state = state}, {});
  return select_classes(model.ComputeLogits(output.head_input));
}

}  // namespace baton
