#include "kernels/reference/attention.h"

#include <ATen/ATen.h>

#include <limits>
#include <vector>

#include "kernels/runtime/dispatch.h"
#include "kernels/runtime/sequence_padding.h"

namespace baton::reference {

AttentionInputs RepeatKvHeads(const AttentionInputs& inputs) {
  const int64_t group_size = inputs.q.size(1) / inputs.k.size(1);
  if (group_size == 1) return inputs;
  return {inputs.q, inputs.k.repeat_interleave(group_size, 1),
          inputs.v.repeat_interleave(group_size, 1)};
}

at::Tensor ComputeAttention(const AttentionInputs& inputs, const AttentionHeads& heads,
                            const PackedSequences& sequences, const DropoutOptions& dropout,
                            at::Tensor* log_sum_exps) {
  const auto [q, k, v] = RepeatKvHeads(inputs);
  const at::ScalarType type = GetMasterType(q.scalar_type());
  const SequencePadding query_padding(sequences.query_offsets, sequences.max_query_count);
  const SequencePadding key_padding(sequences.key_offsets, sequences.max_key_count);

  // [sequence_count, query_head_count, max_query_count, max_key_count]
  const at::Tensor scores =
      at::matmul(query_padding.Pad(q).to(type), key_padding.Pad(k).to(type).mT()) *
      heads.GetScale();
  // [sequence_count, 1, 1, 1]: the number of keys that precede each sequence's first query.
  const at::Tensor prefix_lengths =
      (key_padding.lengths() - query_padding.lengths()).view({-1, 1, 1, 1});
  // A padding query must also attend to at least one key, or its softmax would be NaN.
  const at::Tensor last_visible_key =
      sequences.is_causal ? prefix_lengths + query_padding.positions().unsqueeze(1)
                          : (key_padding.lengths() - 1).clamp_min(0).view_as(prefix_lengths);
  at::Tensor is_masked = key_padding.positions() > last_visible_key;
  if (sequences.is_causal && heads.window) {
    // The window of a padding query could otherwise lie beyond max_key_count.
    const at::Tensor window_end = last_visible_key.clamp_max(sequences.max_key_count - 1);
    is_masked = is_masked | (key_padding.positions() <= window_end - *heads.window);
  }
  const at::Tensor masked_scores =
      scores.masked_fill(is_masked, -std::numeric_limits<double>::infinity());
  if (log_sum_exps != nullptr) {
    *log_sum_exps =
        query_padding.Unpad(masked_scores.detach().logsumexp(-1, /*keepdim=*/true), q.size(0))
            .squeeze(2);
  }
  at::Tensor probabilities = masked_scores.softmax(-1);
  if (dropout.probability > 0) {
    std::vector<at::Tensor> factors(q.size(1));
    for (int64_t head = 0; head < q.size(1); ++head) {
      factors[head] =
          MakeDropoutFactors(dropout, sequences.max_key_count, probabilities.options(), head);
    }
    probabilities = probabilities * query_padding.Pad(at::stack(factors, 1));
  }
  return query_padding.Unpad(at::matmul(probabilities, key_padding.Pad(v).to(type)), q.size(0))
      .to(q.scalar_type());
}

}  // namespace baton::reference
