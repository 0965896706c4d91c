// Runs a batch as chained Model::Forward() calls in one autograd graph, without the executor.
#pragma once

#include <ATen/ATen.h>

#include <cstdint>
#include <numeric>
#include <vector>

#include "tests/support/models.h"
#include "trainer/step/state_checks.h"
#include "trainer/step/workload.h"

namespace baton::test {

struct ChainOptions {
  int bptt = 0;  // If not 0, the state is detached every `bptt` segments, counted from the end.
  // If set, the state tensors without a gradient come from these ChainResult::input_states.
  const std::vector<MemoryState>* fixed_states = nullptr;
};

struct ChainResult {
  // Returns what training minimizes.
  at::Tensor ComputeObjective() const {
    if (!statistics.defined()) return loss;
    return loss + statistics.select(1, MemoryStatistics::kLossColumn).sum() / sample_segment_count;
  }

  at::Tensor loss;                 // The mean cross-entropy.
  std::vector<at::Tensor> logits;  // By sample: [label_count, vocab_size].
  at::Tensor statistics;           // CellActivations::memory_statistics, summed over the segments.
  int64_t sample_segment_count = 0;
  // By segment: the state of the samples that began in an earlier one.
  std::vector<MemoryState> input_states;
};

// Returns a sample of `input_count` random tokens, each with a label.
inline Sample MakeLabeledSample(uint64_t seed, int64_t input_count) {
  return {MakeRandomTokens(seed, input_count + 1), input_count};
}

// `samples` must be sorted by descending segment count. They are aligned at their last segments.
inline ChainResult RunSegmentChain(const Model& model, const std::vector<Sample>& samples,
                                   const ChainOptions& options = {}) {
  const int64_t sample_count = std::ssize(samples);
  std::vector<int> sample_indices(sample_count);
  std::ranges::iota(sample_indices, 0);
  const MicroBatch micro_batch =
      MakeAlignedMicroBatch(samples, sample_indices, model.spec().segment_length);
  const int segment_count = micro_batch.segment_count();
  const std::vector<StateSpec>& state_specs = model.memory_spec().states;

  ChainResult result;
  std::vector<at::Tensor> losses;
  std::vector<std::vector<at::Tensor>> logits_by_sample(sample_count);
  int64_t label_count = 0;
  MemoryState state(state_specs.size());
  for (int index = 0; index < segment_count; ++index) {
    const bool begins_window = options.bptt > 0 && (segment_count - index) % options.bptt == 0;
    for (size_t slot = 0; slot < state.size() && index > 0; ++slot) {
      const bool has_gradient = state_specs[slot].has_gradient;
      if (!has_gradient && options.fixed_states) state[slot] = (*options.fixed_states)[index][slot];
      if (!has_gradient || begins_window) state[slot] = state[slot].detach();
    }
    result.input_states.push_back(state);
    const Segment segment =
        ReadSegment(samples, micro_batch, index, model.spec().segmentation(), /*dropout_seed=*/0);
    const PackedBatch batch = model.PackSegment(segment);
    const CellActivations output = model.Forward(batch, model.all_layers(), {.state = state}, {});
    CheckNextState(model, batch, model.all_layers(), output.state);
    state = output.state;

    result.sample_segment_count += batch.batch_size;
    if (output.memory_statistics.defined()) {
      const at::Tensor padded =
          at::pad(output.memory_statistics, {0, 0, 0, sample_count - batch.batch_size});
      result.statistics = index == 0 ? padded : result.statistics + padded;
    }
    if (!output.head_input.defined()) continue;
    losses.push_back(model.ComputeLoss(output.head_input, batch.labels));
    label_count += batch.labels.size(0);
    const at::Tensor logits = model.ComputeLogits(output.head_input.detach());
    for (int64_t row = 0, offset = 0; row < batch.batch_size; ++row) {
      logits_by_sample[row].push_back(logits.narrow(0, offset, segment.chunks[row].scored_count));
      offset += segment.chunks[row].scored_count;
    }
  }
  result.loss = at::stack(losses).sum() / label_count;
  for (const std::vector<at::Tensor>& logits : logits_by_sample)
    result.logits.push_back(at::cat(logits));
  return result;
}

}  // namespace baton::test
