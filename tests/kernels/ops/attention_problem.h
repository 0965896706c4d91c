// Describes the inputs of an attention test by their sizes.
#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include "kernels/ops/fused_attention.h"
#include "kernels/runtime/op_types.h"

namespace baton::test {

using Lengths = std::vector<int64_t>;

struct AttentionProblem {
  AttentionHeads heads;
  Lengths key_counts;
  // If equal to key_counts, ComputeAttention() receives one fused qkv tensor.
  Lengths query_counts = key_counts;
  double dropout_probability = 0;
  double input_stddev = 1;
  bool is_causal = true;
  bool is_uniform = false;

  int64_t query_column_count() const { return heads.query_head_count * heads.head_dim; }
  int64_t key_column_count() const { return heads.kv_head_count * heads.head_dim; }
};

inline int64_t SumLengths(const Lengths& lengths) {
  return std::reduce(lengths.begin(), lengths.end());
}

inline PackedSequences MakeSequences(const AttentionProblem& problem, at::Device device) {
  const auto make_offsets = [&](Lengths lengths) {
    lengths.insert(lengths.begin(), 0);
    return at::tensor(lengths).cumsum(0).to(device, at::kInt);
  };
  return {make_offsets(problem.query_counts),
          make_offsets(problem.key_counts),
          std::ranges::max(problem.query_counts),
          std::ranges::max(problem.key_counts),
          problem.is_causal,
          problem.is_uniform};
}

inline std::optional<raw::CudnnAttentionShape> SelectShape(const AttentionProblem& problem,
                                                           at::ScalarType type = at::kBFloat16) {
  const bool is_packed = problem.query_counts == problem.key_counts;
  const int64_t kv_column_count = 2 * problem.key_column_count();
  const auto make_matrix = [&](const Lengths& lengths, int64_t column_count) {
    return at::empty({1, 1}, type).expand({SumLengths(lengths), column_count});
  };
  const at::Tensor q = make_matrix(
      problem.query_counts, problem.query_column_count() + (is_packed ? kv_column_count : 0));
  return SelectCudnnShape(q, is_packed ? q : make_matrix(problem.key_counts, kv_column_count),
                          problem.heads, MakeSequences(problem, at::kCPU),
                          problem.dropout_probability);
}

}  // namespace baton::test
