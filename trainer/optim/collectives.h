// The gradient all-reduce. Tensors must be contiguous and of the master type (fp32 or fp64).
#pragma once

#include <vector>

#include "dist/transport/transport.h"
#include "kernels/ops/weight_grad.h"

namespace baton {

ElementType GetElementType(const at::Tensor& tensor);

// Sums `tensor` over all ranks, in place. Collective and blocking.
void AllReduceSum(Transport& transport, const at::Tensor& tensor);

// All-reduces the flat `gradient` in `bucket_count` equal buckets, and overlaps the transfers with
// `pending_jobs`, the deferred weight gradients that have yet to add into it. Collective and
// blocking.
//
// Buckets go last to first, since the buffer ends with the weights outside the transformer blocks,
// whose gradients are complete. A bucket is posted once all jobs that add into it have run:
//
//   gradient:  | bucket 0    | bucket 1    | bucket 2    |
//   jobs:      | job A | job B     | job C |
//   order:     post bucket 2, job C, job B, post bucket 1, job A, all-reduce bucket 0 and wait
void AllReduceGradient(Transport& transport, const at::Tensor& gradient, int bucket_count,
                       std::vector<DeferredWeightGrad> pending_jobs);

}  // namespace baton
