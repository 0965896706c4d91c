// What every hook of a memory can reach through Memory::segment(), besides its arguments.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/ops/weight_grad.h"

namespace baton {

struct PackedBatch;

// One tensor [batch_size, ...] per StateSpec.
using MemoryState = std::vector<at::Tensor>;

// Accumulates the losses and metrics of a cell's memories, for each sample.
class MemoryStatistics {
 public:
  // The columns of ToTensor() are the loss, and then each metric's sum and count of values.
  static constexpr int64_t kLossColumn = 0;
  static constexpr int64_t GetSumColumn(int64_t metric_index) { return 1 + 2 * metric_index; }
  static constexpr int64_t GetCountColumn(int64_t metric_index) { return 2 + 2 * metric_index; }

  // `metric_names` must outlive this object. `options` are those of the master type.
  MemoryStatistics(bool has_loss, std::span<const std::string> metric_names, int64_t batch_size,
                   const at::TensorOptions& options);

  void AddLoss(const at::Tensor& losses);
  void AddMetric(std::string_view name, const at::Tensor& values);
  // Returns [batch_size, 1 + 2 * metric count], or undefined without a loss and metrics. Only the
  // loss has a gradient.
  at::Tensor ToTensor() const;

 private:
  void AddToColumn(int64_t column, const at::Tensor& values);

  bool has_loss_;
  std::span<const std::string> metric_names_;
  int64_t batch_size_;
  at::TensorOptions options_;
  std::vector<at::Tensor> columns_;  // Each [batch_size], or undefined for zeros.
};

struct SegmentContext {
  // Returns int64 [batch_size, row_count], aligned with the rows that BeforeLayer() and MixTokens()
  // get. It is -1 at memory tokens and at padding.
  at::Tensor GetTokenIds() const;
  // Returns int64 [batch_size]: the number of each sample's tokens before this segment.
  const at::Tensor& GetTokenOffsets() const;

  // Adds `losses`, [batch_size], to the training objective. Requires MemorySpec::has_loss.
  void AddLoss(const at::Tensor& losses) const { statistics.AddLoss(losses); }
  // Logs the mean of `values`, [batch_size], over all calls of a training step. `name` must be in
  // MemorySpec::metric_names.
  void LogMetric(std::string_view name, const at::Tensor& values) const {
    statistics.AddMetric(name, values);
  }

  const PackedBatch& batch;
  MemoryStatistics& statistics;
  // Any hook of a tensor's write_layer may set it here. Null in a sample's last segment, which is
  // the only one that can have padding.
  MemoryState* next_state;
  const WeightGradSink* weight_grad_sink;  // For ApplyLinear().
};

}  // namespace baton
