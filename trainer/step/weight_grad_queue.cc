#include "trainer/step/weight_grad_queue.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>

#include "kernels/runtime/copy_tensors.h"
#include "trainer/plan/layout.h"

namespace baton {

bool ShouldGather(const DeferredWeightGrad& job, int64_t capacity) {
  // Each fp8 operand has its own scale.
  return !job.x_scale.defined() && kMinGatheredJobCount * job.x.size(0) <= capacity &&
         job.x.nbytes() + job.out_grad.nbytes() <= job.grad_buffer.nbytes();
}

DeferredWeightGrad WeightGradQueue::Buffer::TakeJob() {
  const int64_t used_row_count = std::exchange(row_count, 0);
  return {operands.grad_buffer, operands.out_grad.narrow(0, 0, used_row_count),
          operands.x.narrow(0, 0, used_row_count)};
}

WeightGradQueue::Buffer& WeightGradQueue::GetBuffer(const DeferredWeightGrad& job) {
  Buffer& buffer = buffers_[{job.grad_buffer.storage_offset(), job.grad_buffer.numel()}];
  if (!buffer.operands.grad_buffer.defined()) {
    // The row strides are kept, since an op may have padded them to align its GEMMs.
    const auto allocate_like = [&](const at::Tensor& x) {
      return x.new_empty_strided({capacity_, x.size(1)}, {std::max(x.stride(0), x.size(1)), 1});
    };
    buffer.operands = {job.grad_buffer, allocate_like(job.out_grad), allocate_like(job.x)};
  }
  return buffer;
}

void WeightGradQueue::Submit(const std::vector<DeferredWeightGrad>& jobs) {
  RECORD_USER_SCOPE("gathering weight gradients");
  Tensors destinations, sources;
  std::vector<Buffer*> full_buffers;
  const auto flush = [&] {
    CopyTensors(std::exchange(destinations, {}), std::exchange(sources, {}));
    for (Buffer* buffer : std::exchange(full_buffers, {})) {
      if (buffer->row_count > 0) RunWeightGrad(buffer->TakeJob());
    }
  };
  for (const DeferredWeightGrad& job : jobs) {
    if (!ShouldGather(job, capacity_)) {
      RunWeightGrad(job);
      continue;
    }
    Buffer& buffer = GetBuffer(job);
    const int64_t row_count = job.x.size(0);
    if (buffer.row_count + row_count > capacity_) {
      full_buffers.push_back(&buffer);
      flush();
    }
    destinations.push_back(buffer.operands.out_grad.narrow(0, buffer.row_count, row_count));
    destinations.push_back(buffer.operands.x.narrow(0, buffer.row_count, row_count));
    sources.insert(sources.end(), {job.out_grad, job.x});
    buffer.row_count += row_count;
    // Emptying the buffer before its next job arrives keeps all copies of a call in one batch.
    if (buffer.row_count + row_count > capacity_) full_buffers.push_back(&buffer);
  }
  flush();
}

std::vector<DeferredWeightGrad> WeightGradQueue::TakeGatheredJobs() {
  std::vector<DeferredWeightGrad> jobs;
  for (auto& [key, buffer] : std::exchange(buffers_, {})) {
    if (buffer.row_count > 0) jobs.push_back(buffer.TakeJob());
  }
  return jobs;
}

}  // namespace baton
