// Runs one sequence through a model segment by segment, without detaching the memory state.
#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <vector>

#include "model/io/pretrained_weights.h"
#include "model/model.h"

namespace baton::test {

// Sets those weights of `model` that `weights` has.
inline void LoadPretrainedWeights(const PretrainedWeights& weights, Model& model) {
  const PartialWeightSource source = weights.MakeSource(model.spec());
  LoadWeights(source.read_weight, model,
              [&](const WeightSpec& weight) { return source.names.contains(weight.name); });
}

struct SequenceResult {
  at::Tensor logits;  // Per token, or for an encoder per segment.
  at::Tensor loss;    // Summed over every token but the first; an encoder's label is always 0.
  MemoryState state;  // Before the last segment; undefined if that is the first.
};

inline SequenceResult RunSequence(const Model& model, const std::vector<int32_t>& tokens) {
  SequenceResult result;
  std::vector<at::Tensor> logits, losses;
  CellActivations activations;
  for (auto begin = tokens.begin(); begin != tokens.end();) {
    const bool is_encoder = model.spec().backbone.is_encoder;
    const int64_t remaining_count = tokens.end() - begin;
    const int64_t token_count = is_encoder ? (remaining_count - 1) % model.spec().segment_length + 1
                                           : std::min(model.spec().segment_length, remaining_count);
    const auto end = begin + token_count;
    const bool is_last = end == tokens.end();
    const PackedBatch batch = model.PackSegment(
        {.chunks = {{.token_count = token_count,
                     .scored_count = is_encoder ? 1 : token_count,
                     .token_offset = begin - tokens.begin()}},
         .tokens = {begin, end},
         .labels = is_encoder ? std::vector{0} : std::vector(begin + 1, is_last ? end : end + 1),
         .new_sample_count = begin == tokens.begin(),
         .writes_memory = !is_last});
    result.state = activations.state;
    activations = model.Forward(batch, model.all_layers(), {.state = activations.state}, {});
    logits.push_back(model.ComputeLogits(activations.head_input));
    losses.push_back(
        model.ComputeLoss(activations.head_input.slice(0, 0, batch.labels.size(0)), batch.labels));
    begin = end;
  }
  result.logits = at::cat(logits);
  result.loss = at::stack(losses).sum();
  return result;
}

}  // namespace baton::test
