// The kernels of ops/associative_memory.h, whose notation this file uses. The conventions are those
// of kernel_args.h. Must stay C++20.
#pragma once

#include <cstdint>

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

inline constexpr int kDpfpOrder = 3;
// feature_count = kDpfpExpansion * key_dim
inline constexpr int kDpfpExpansion = 2 * kDpfpOrder;
inline constexpr double kNormalizerEpsilon = 1e-5;
inline constexpr double kMinFeatureNorm = 1e-12;
// Only prevents NaN in gamma for an all-zero key, if the features are normalized.
inline constexpr double kUnitNormEpsilon = 1e-30;
// With this key_dim, one row's scratch memory still fits in a CUDA block's 48 KiB of shared memory.
inline constexpr int64_t kMaxDpfpKeyDim = 3000;

// The input of the kernels that compute k = phi(key) and n = k . z + eps for each row.
struct FeatureMapArgs {
  // The number of floats of scratch memory that one row needs.
  BATON_HOST_DEVICE int64_t GetScratchSize() const {
    return (1 + kDpfpOrder) * (key_dim + kDpfpOrder);
  }

  int64_t row_count, rows_per_sample, key_dim;
  bool normalizes_features, has_denominator;  // As in AssociativeMemoryOptions.
  const float* keys;  // [row_count, key_dim], with rows key_stride elements apart.
  int64_t key_stride;
  const float* key_sum;  // [row_count / rows_per_sample, feature_count]
};

// read_weights [row_count, feature_count] = k / n
struct ReadFeaturesForwardArgs {
  FeatureMapArgs map;
  DataType type;
  void* read_weights;
};

struct ReadFeaturesBackwardArgs {
  FeatureMapArgs map;
  DataType type;
  const void* read_weights_grad;  // [row_count, feature_count]
  // [row_count]. A sample's key_sum gradient is the sum of its read_weights times these.
  void* key_sum_grad_scales;
  DataType key_grad_type;
  void* key_grad;  // [row_count, key_dim]
};

struct WriteFeaturesForwardArgs {
  FeatureMapArgs map;
  const float* gate_logits;  // [row_count], map.key_stride elements apart; without the bias.
  const float* gate_bias;    // [1]; see raw/row_groups.h for the next two fields.
  int64_t gate_bias_stride, rows_per_group;
  bool has_correction;
  float* features;              // [row_count, feature_count]: k
  float* negated_read_weights;  // [row_count, feature_count]: -k / n
  float* betas;                 // [row_count]
  float* gammas;                // [row_count]
};

// G is the gradient of the next matrix, and delta = W_v y - k A / n.
struct WriteFeaturesBackwardArgs {
  FeatureMapArgs map;
  const float* betas;
  const float* gammas;
  const float* update_products;     // [row_count, feature_count]: delta G^T
  const float* retrieval_products;  // [row_count, feature_count]: k G A^T
  const float* next_key_sum_grad;   // The shape of map.key_sum.
  DataType type;
  void* key_grad;          // [row_count, key_dim], with rows map.key_stride elements apart.
  void* gate_logit_grad;   // [row_count], map.key_stride elements apart.
  float* gate_bias_grads;  // [row_count]: gate_logit_grad in fp32.
  // [row_count] each: the StateUpdateArgs scales that give the gradient of the previous state.
  float* value_scales;
  float* key_scales;
};

// For each sample, with sums over its rows:
//   next_matrix = matrix + sum(value_scale * features^T values)
//   next_key_sum = key_sum + sum(key_scale * features)
struct StateUpdateArgs {
  int64_t batch_size, rows_per_sample, key_dim, hidden_size;
  const float* features;  // [row_count, feature_count]
  const float* values;    // [row_count, hidden_size], with rows value_stride elements apart.
  int64_t value_stride;
  const float* value_scales;  // [row_count]
  const float* key_scales;    // [row_count]
  const float* matrix;        // [batch_size, feature_count, hidden_size]
  const float* key_sum;       // [batch_size, feature_count]
  float* next_matrix;
  float* next_key_sum;

  // Computes element `feature` of the sample's next_key_sum.
  BATON_HOST_DEVICE void UpdateKeySum(int64_t sample, int64_t feature) const {
    const int64_t feature_count = kDpfpExpansion * key_dim;
    float sum = 0;
    for (int64_t row = sample * rows_per_sample; row < (sample + 1) * rows_per_sample; ++row) {
      sum += key_scales[row] * features[row * feature_count + feature];
    }
    const int64_t index = sample * feature_count + feature;
    next_key_sum[index] = key_sum[index] + sum;
  }
};

BATON_DECLARE_KERNEL(ReadFeaturesForwardArgs);
BATON_DECLARE_KERNEL(ReadFeaturesBackwardArgs);
BATON_DECLARE_KERNEL(WriteFeaturesForwardArgs);
BATON_DECLARE_KERNEL(WriteFeaturesBackwardArgs);
BATON_DECLARE_KERNEL(StateUpdateArgs);

}  // namespace baton::raw
