#include "kernels/ops/retrieval_attention.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include "base/logging.h"
#include "kernels/ops/partial_attention.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/sequence_padding.h"

namespace baton {
namespace {

// Returns [query_row_count, query_head_count, neighbor_count], with indices into the keys of all
// banks. `queries` is master type [query_row_count, query_head_count, head_dim].
NearestKeys SearchBanks(const at::Tensor& queries, const PackedSequences& sequences,
                        const Retrieval& retrieval) {
  const int64_t bank_count = retrieval.banks.keys.size(0);
  const SequencePadding padding(sequences.query_offsets, sequences.max_query_count);
  const at::Tensor padded = padding.Pad(queries.detach());
  const auto [scores, indices] = FindNearestKeys(padded.reshape({bank_count, -1, queries.size(2)}),
                                                 retrieval.banks, retrieval.neighbor_count);
  const auto unpad = [&](const at::Tensor& x) {
    return padding.Unpad(x.view({padded.size(0), padded.size(1), padded.size(2), -1}),
                         queries.size(0));
  };
  const at::Tensor bank_indices = at::arange(bank_count, indices.options()).view({-1, 1, 1});
  return {unpad(scores), unpad(indices.add(bank_indices, retrieval.banks.keys.size(1)))};
}

// Returns neighbors.scores with their gradient with respect to `queries`.
at::Tensor AttachScoreGradient(const NearestKeys& neighbors, const at::Tensor& queries,
                               const KeyBanks& banks) {
  at::Tensor keys = banks.keys.detach().flatten(0, 1).index({neighbors.indices});
  if (banks.scales.defined()) keys *= banks.scales.detach().take(neighbors.indices).unsqueeze(3);
  const auto compute_grads = [](const Tensors& saved, const Tensors& grads) {
    return Tensors{(saved[0] * grads[0].unsqueeze(3)).sum(2)};
  };
  return AttachBackward({neighbors.scores.clone()}, {.name = "nearest keys backward",
                                                     .inputs = {queries},
                                                     .saved = {keys},
                                                     .compute_grads = compute_grads})[0];
}

// Returns the sums of weights[i, j, n] * values[indices[i, j, n]] over n, as [i, j, head_dim].
at::Tensor SumValues(at::Tensor values, const at::Tensor& indices, const at::Tensor& weights) {
  at::Tensor flat_indices = indices.flatten();
  // The backward pass saves `values`, so it gets a copy of the rows that it needs.
  if (IsGradRequired({weights})) {
    values = values.index_select(0, flat_indices);
    flat_indices = at::arange(indices.numel(), indices.options());
  }
  const at::Tensor bag_offsets = at::arange(0, indices.numel(), indices.size(2), indices.options());
  return std::get<0>(at::embedding_bag(values, flat_indices, bag_offsets,
                                       /*scale_grad_by_freq=*/false, /*mode=*/0, /*sparse=*/false,
                                       weights.flatten().contiguous()))
      .view({indices.size(0), indices.size(1), -1});
}

}  // namespace

// The keys of the sequence enter the softmax as one entry, whose score is their log-sum-exp and
// whose value is their attention output.
at::Tensor ComputeRetrievalAttention(const at::Tensor& q, const at::Tensor& kv,
                                     const AttentionHeads& heads, const PackedSequences& sequences,
                                     const DropoutOptions& dropout, const Retrieval& retrieval) {
  CHECK_EQ(retrieval.banks.keys.size(0),
           (sequences.query_offsets.size(0) - 1) * heads.kv_head_count)
      << "there must be one bank per sequence and KV head";
  CHECK_EQ(retrieval.values.sizes(), retrieval.banks.keys.sizes());
  CHECK_EQ(retrieval.queries.sizes(), q.sizes());
  if (q.size(0) == 0) return ComputeAttention(q, kv, heads, sequences, dropout);
  const AttentionOutput local = ComputeAttentionWithLogSumExps(q, kv, heads, sequences, dropout);

  RECORD_USER_SCOPE("retrieval attention");
  const auto unflatten_heads = [&](const at::Tensor& x) {
    return x.unflatten(1, {heads.query_head_count, heads.head_dim});
  };
  const at::Tensor queries =
      unflatten_heads(retrieval.queries).to(retrieval.values.scalar_type()) * heads.GetScale();
  const NearestKeys neighbors = SearchBanks(queries, sequences, retrieval);
  const at::Tensor scores = IsGradRequired({queries})
                                ? AttachScoreGradient(neighbors, queries, retrieval.banks)
                                : neighbors.scores;
  const Tensors weights =
      at::cat({local.log_sum_exps.unsqueeze(2) - retrieval.score_offset, scores}, 2)
          .softmax(2)
          .split_with_sizes({1, retrieval.neighbor_count}, 2);
  return SumValues(retrieval.values.detach().flatten(0, 1), neighbors.indices, weights[1])
      .addcmul(weights[0], unflatten_heads(local.out))
      .flatten(1)
      .to(q.scalar_type());
}

}  // namespace baton
