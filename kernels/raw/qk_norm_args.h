// The arguments of QK-norm fused with RoPE, with the conventions of kernel_args.h. Each rotated
// head of x is first replaced by x * rstd * (weight_offset + weight), where rstd = 1 /
// sqrt(mean(x^2) + epsilon). Must stay C++20.
#pragma once

#include <cstdint>

#include "kernels/raw/kernel_args.h"
#include "kernels/raw/row_groups.h"

namespace baton::raw {

struct HeadNorm {
  const float* weight;    // [head_dim]; may be null if the norm applies to no head.
  int64_t weight_stride;  // For a stacked weight, in the forward pass only; see row_groups.h.
  float weight_offset, epsilon;
};

struct QkNormForwardArgs {
  RotaryArgs rotary;         // is_inverse must be false.
  int64_t query_head_count;  // The other heads, up to rotary.head_count, are keys.
  HeadNorm query_norm, key_norm;
  int64_t rows_per_group;

  // Returns the norm of `head`, with the weight of the group of `row`.
  BATON_HOST_DEVICE HeadNorm GetNorm(int64_t row, int64_t head) const {
    HeadNorm norm = key_norm;
    if (head < query_head_count) norm = query_norm;
    norm.weight = GetGroupVector(norm.weight, norm.weight_stride, rows_per_group, row);
    return norm;
  }
};

// It recomputes rstd from forward.rotary.x.
struct QkNormBackwardArgs {
  QkNormForwardArgs forward;  // rotary.out is unused.
  const void* out_grad;       // The shape of x.
  void* x_grad;               // The shape of x; must not alias out_grad.
  float* query_weight_grad;   // Optional.
  float* key_weight_grad;     // Optional.
};

BATON_DECLARE_KERNEL(QkNormForwardArgs);
BATON_DECLARE_KERNEL(QkNormBackwardArgs);

}  // namespace baton::raw
