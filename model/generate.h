// Inference on a sample's last segment: decoding with a KV cache, and classification.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "model/model.h"

namespace baton {

using TokenIds = std::vector<int32_t>;

// Takes the place of a token or class whose logit is not finite, and ends the answer.
inline constexpr int32_t kNonFiniteToken = -1;

// A prompt's last segment, which has not been written to the memory yet.
struct PartialSegment {
  TokenIds tokens;           // From 1 to segment_length tokens.
  int64_t token_offset = 0;  // The number of the sample's tokens before them.
};

// Returns each row's argmax, or kNonFiniteToken if its maximum is not finite.
TokenIds FindArgmaxIds(const at::Tensor& logits);

// Returns a token or kNonFiniteToken for each row of `logits`, [unfinished samples, vocab_size].
using TokenSelector = std::function<TokenIds(const at::Tensor& logits)>;

// Returns each sample's continuation. When a segment is full, it is written to the memory
// and a new one starts, as in training.
//   state: the memory state before `segments`
//   eos_id: ends an answer and is not included in it; negative for none
//   vocab_size: only lower token ids are generated; the head may have more rows
//   is_complete: called after each token; returning true ends that sample's answer
std::vector<TokenIds> GenerateTokens(
    const Model& model, const MemoryState& state, std::vector<PartialSegment> segments,
    int32_t eos_id, int64_t vocab_size,
    const std::function<bool(int64_t sample_index, const TokenIds& answer)>& is_complete,
    const TokenSelector& select_tokens = FindArgmaxIds);

// Returns each sample's selected class or kNonFiniteToken, for a model with a classifier head.
// `state` is the memory state before `segments`.
TokenIds ClassifySegments(const Model& model, const MemoryState& state,
                          const std::vector<PartialSegment>& segments,
                          const TokenSelector& select_classes = FindArgmaxIds);

}  // namespace baton
