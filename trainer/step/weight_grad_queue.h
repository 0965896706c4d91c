// Runs weight-gradient GEMMs, and gathers those with few rows over several cells.
//
// A GEMM reads and writes the whole fp32 gradient however few rows it has. So the operands of small
// jobs are appended to a buffer for each weight, and one GEMM runs when that buffer is full.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "kernels/ops/weight_grad.h"

namespace baton {

// Returns true if a buffer of `capacity` rows holds several jobs like `job`, and copying its
// operands moves fewer bytes than accumulating into its gradient. It depends only on shapes.
bool ShouldGather(const DeferredWeightGrad& job, int64_t capacity);

class WeightGradQueue {
 public:
  // `capacity` is the row count of each buffer; with 0, nothing is gathered.
  explicit WeightGradQueue(int64_t capacity) : capacity_(capacity) {}

  // Runs each job, or copies its operands. Their memory is not needed afterwards.
  void Submit(const std::vector<DeferredWeightGrad>& jobs);
  // Returns one job for each weight with gathered rows, and empties the queue.
  std::vector<DeferredWeightGrad> TakeGatheredJobs();

 private:
  struct Buffer {
    DeferredWeightGrad operands;  // With `capacity_` rows.
    int64_t row_count = 0;        // In use.

    // Returns the job for the rows in use, and marks them as free.
    DeferredWeightGrad TakeJob();
  };

  Buffer& GetBuffer(const DeferredWeightGrad& job);

  int64_t capacity_;
  // By the gradient's offset in the flat buffer, and its size: a slice can share the offset.
  std::map<std::pair<int64_t, int64_t>, Buffer> buffers_;
};

}  // namespace baton
