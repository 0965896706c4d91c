// The kernels of ops/add_cast.h. The conventions are those of kernel_args.h. Must stay C++20.
#pragma once

#include <cstdint>

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

// The last `count` of every rows_per_sample rows.
struct SuffixRows {
  // Returns the index of `row` among the suffix rows of all samples, or -1 if it is not one.
  BATON_HOST_DEVICE int64_t FindRow(int64_t row) const {
    const int64_t sample = row / rows_per_sample;
    const int64_t offset = row - (sample + 1) * rows_per_sample + count;
    return offset < 0 ? -1 : sample * count + offset;
  }

  int64_t rows_per_sample, count;
};

// sum = residual + dropout(sublayer_output + sublayer_bias), all [row_count, hidden_size]. `copy`
// receives all rows of the sum, and `suffix` its suffix rows.
struct AddCastForwardArgs {
  int64_t row_count, hidden_size;
  SuffixRows suffix_rows;
  const float* residual;
  DataType type;
  const void* sublayer_output;  // Optional. If null, so are sublayer_bias and `sum`.
  const float* sublayer_bias;   // Optional; see raw/row_groups.h for the next two fields.
  int64_t sublayer_bias_stride, rows_per_group;
  DropoutArgs dropout;
  float* sum;
  void* copy;    // Optional.
  void* suffix;  // Optional.
};

// residual_grad = sum_grad + copy_grad + (suffix_grad, in the suffix rows)
// sublayer_grad = dropout(residual_grad)
struct AddCastBackwardArgs {
  int64_t row_count, hidden_size;
  SuffixRows suffix_rows;
  const float* sum_grad;  // Optional.
  DataType type;
  const void* copy_grad;    // Optional.
  const void* suffix_grad;  // Optional.
  float* residual_grad;
  DropoutArgs dropout;
  void* sublayer_grad;        // Optional.
  float* sublayer_bias_grad;  // Optional; requires sublayer_grad.
};

BATON_DECLARE_KERNEL(AddCastForwardArgs);
BATON_DECLARE_KERNEL(AddCastBackwardArgs);

}  // namespace baton::raw
