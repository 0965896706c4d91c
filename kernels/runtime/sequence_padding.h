// Converts between the rows of PackedSequences and a padded [sequence_count, max_length] layout,
// without copying the offsets to the host.
#pragma once

#include <ATen/ATen.h>

#include <cstdint>

namespace baton {

class SequencePadding {
 public:
  SequencePadding(const at::Tensor& offsets, int64_t max_length)
      : start_offsets_(offsets.slice(0, 0, -1).to(at::kLong)),
        lengths_(offsets.diff()),
        positions_(at::arange(max_length, start_offsets_.options())) {}

  const at::Tensor& lengths() const { return lengths_; }
  const at::Tensor& positions() const { return positions_; }

  // [row_count, head_count, n] -> [sequence_count, head_count, max_length, n]. Padding repeats the
  // sequence's own last row, so that not even a NaN can leak between sequences.
  at::Tensor Pad(const at::Tensor& x) const {
    if (IsDense(x.size(0))) {
      return x.unflatten(0, {lengths_.size(0), positions_.size(0)}).transpose(1, 2);
    }
    const at::Tensor row_indices =
        start_offsets_.unsqueeze(1) + at::minimum(positions_, lengths_.unsqueeze(1) - 1);
    return x.index({row_indices.clamp_min(0)}).transpose(1, 2);
  }

  // The inverse of Pad().
  at::Tensor Unpad(const at::Tensor& x, int64_t row_count) const {
    if (IsDense(row_count)) return x.transpose(1, 2).contiguous().flatten(0, 1);
    const at::Tensor row_indices = at::arange(row_count, start_offsets_.options());
    const at::Tensor sequence_indices =
        at::bucketize(row_indices, start_offsets_, false, /*right=*/true) - 1;
    return x.transpose(1, 2).index(
        {sequence_indices, row_indices - start_offsets_.index({sequence_indices})});
  }

 private:
  // Returns true if every sequence has max_length rows.
  bool IsDense(int64_t row_count) const {
    return row_count == lengths_.size(0) * positions_.size(0);
  }

  at::Tensor start_offsets_;  // [sequence_count]
  at::Tensor lengths_;        // [sequence_count]
  at::Tensor positions_;      // [max_length]: 0, 1, 2, ...
};

}  // namespace baton
