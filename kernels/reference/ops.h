// Reference implementations of the ops, in differentiable ATen operations. They implement fp64 on
// every device, and the tests compare the kernels with them. Each has the contract of the function
// of the same name in ops/, and produces the same dropout masks. The reference for ApplyLinear() is
// at::linear.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "kernels/runtime/dropout.h"
#include "kernels/runtime/op_types.h"
#include "kernels/runtime/parameters.h"

namespace baton::reference {

at::Tensor ComputeEmbeddings(const at::Tensor& source_indices, const at::Tensor& positions,
                             const at::Tensor& extra_embeddings, const Parameter& token_table,
                             const Parameter* position_table, const DropoutOptions& dropout,
                             double token_scale);

AddNormResult ApplyAddNorm(const at::Tensor& residual, const SublayerOutput& sublayer_output,
                           const NormOptions& norm, at::ScalarType normed_type);

at::Tensor ApplyActivation(const at::Tensor& x, const Parameter* bias, Activation activation);

at::Tensor ApplyRotaryEmbedding(const at::Tensor& x, const at::Tensor& positions,
                                const at::Tensor& cos_sin_table, int64_t head_count,
                                int64_t head_dim, const QkNormOptions& qk_norm);

at::Tensor ComputeCrossEntropySum(const at::Tensor& x, const Parameter& lm_head,
                                  const at::Tensor& labels);

void ApplyAdamWUpdate(const Parameter& parameter, const at::Tensor& first_moment,
                      const at::Tensor& second_moment, const at::Tensor& grad_scale,
                      const AdamWOptions& options);

void ApplySgdUpdate(const Parameter& parameter, const at::Tensor& direction,
                    const at::Tensor& grad_scale, double decay_factor, double learning_rate);

}  // namespace baton::reference
