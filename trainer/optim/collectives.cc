#include "trainer/optim/collectives.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <functional>
#include <utility>

namespace baton {

ElementType GetElementType(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? ElementType::kFloat64 : ElementType::kFloat32;
}

void AllReduceSum(Transport& transport, const at::Tensor& tensor) {
  transport.AllReduceSum(tensor.data_ptr(), tensor.numel(), GetElementType(tensor));
}

void AllReduceGradient(Transport& transport, const at::Tensor& gradient, int bucket_count,
                       std::vector<DeferredWeightGrad> pending_jobs) {
  RECORD_USER_SCOPE("gradient reduction");
  const at::NoGradGuard no_grad;
  const auto get_end_offset = [](const DeferredWeightGrad& job) {
    return job.grad_buffer.storage_offset() + job.grad_buffer.numel();
  };
  std::ranges::stable_sort(pending_jobs, std::greater(), get_end_offset);
  const std::vector<at::Tensor> buckets = gradient.tensor_split(bucket_count);
  auto job = pending_jobs.begin();
  for (int bucket_index = bucket_count - 1; bucket_index >= 0; --bucket_index) {
    const at::Tensor& bucket = buckets[bucket_index];
    // Destroying each job as it runs frees the activations that it holds.
    for (; job != pending_jobs.end() && get_end_offset(*job) > bucket.storage_offset(); ++job)
      RunWeightGrad(std::exchange(*job, {}));
    if (bucket_index > 0) {
      transport.PostAllReduceSum(bucket.data_ptr(), bucket.numel(), GetElementType(bucket), bucket);
    } else {
      AllReduceSum(transport, bucket);  // Also waits for the posted buckets.
    }
  }
}

}  // namespace baton
